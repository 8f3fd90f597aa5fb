/* With LD_PRELOAD, adds 2 ms to each fsync and fdatasync, as a network disk would. Linux only. */
#define _GNU_SOURCE
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int slowly(long call, int descriptor) {
  struct timespec left = {0, 2L * 1000 * 1000};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
  return (int)syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
