// Calls each function that the preloaded library replaces, and prints what came of it. It has no SQLite.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int main(int count, char **words) {
  // The flags, the mode and the byte are those by which SQLite is known.
  umask(0);
  int descriptor = open("plain.txt", O_RDWR | O_CREAT | O_CLOEXEC, 0644);
  struct stat file = {0};
  struct flock range = {.l_type = F_WRLCK, .l_start = 120, .l_len = 1};
  int failed = fstat(descriptor, &file) || fcntl(descriptor, F_SETLK, &range) || usleep(1);
  printf("%d %o %d", failed, file.st_mode & 0777, fcntl(descriptor, F_DUPFD, 50));
  failed = open("no/such/file", O_RDONLY | O_CLOEXEC, 0644) < 0 && errno == ENOENT;
  printf(" %d", failed && nanosleep(&(struct timespec){.tv_nsec = -1}, NULL) < 0 && errno == EINVAL);
  (void)count, (void)words;
#ifdef LOADS
  for (int at = 1; at < count; at++) {
    void *library = dlopen(words[at], RTLD_NOW | (at % 2 ? 0 : RTLD_DEEPBIND));
    printf(" %s", library ? "loaded" : dlerror());
    if (library) dlclose(library);
  }
#endif
  puts("");
  return 7;
}
