// Preloaded, this kills its process at the Nth sync after KILL_AT_SYNC has been set to N.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

// A kill loses nothing that has been written, so no sync need reach the disk.
int fsync(int descriptor) {
  static long seen;
  const char *fatal = getenv("KILL_AT_SYNC");
  (void)descriptor;
  if (fatal && ++seen == strtol(fatal, NULL, 10)) kill(getpid(), SIGKILL);
  return 0;
}

int fdatasync(int descriptor) { return fsync(descriptor); }
