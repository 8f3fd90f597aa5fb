// Preloaded, it says that every file is on NFS. A test cannot count on the right to mount one.
#include <sys/vfs.h>

int as_nfs(const char *path, struct statfs *found) __asm__("statfs64");
int as_nfs(const char *path, struct statfs *found) {
  (void)path;
  *found = (struct statfs){.f_type = 0x6969};
  return 0;
}
