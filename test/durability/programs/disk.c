// Preloaded. With RECORD_DISK, it records what is done to test.db and its journals, for disk.ts to replay.
//
// A change is recorded after it is made, and an fsync both before and after. So an fsync is credited only
// with what it surely covers. The fsync itself is a sleep of about FSYNC_US, whatever the machine's disk.
#include <errno.h>
#include <sys/file.h>

#include "record.h"
#include "traps.h"

enum { MAX_FILES = 1024 };

// Linux reports a failure once to each descriptor that was open at the time.
static int failures_reported[MAX_FILES];

static const char *watched_name(const char *path) {
  static const char *const names[] = {"test.db", "test.db-wal", "test.db-journal"};
  const char *slash = strrchr(path, '/');
  for (int at = 0; slash && at < 3; at++) {
    if (strcmp(slash + 1, names[at]) == 0) return names[at];
  }
  return NULL;
}

static const char *name_of(int file) {
  char link_path[32], target[4096] = "";
  (void)snprintf(link_path, sizeof link_path, "/proc/self/fd/%d", file);
  return readlink(link_path, target, sizeof target - 1) > 0 ? watched_name(target) : NULL;
}

static bool is_wal(const char *name) { return strcmp(name, "test.db-wal") == 0; }
static bool is_recording(void) { return getenv("RECORD_DISK"); }

static int bytes_file(void) {
  static int file = -1;
  if (file < 0) file = open_in_folder("bytes", O_WRONLY | O_APPEND);
  return file;
}

int open64(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  int file = REAL(open64)(path, flags, mode);
  if (file >= 0 && file < MAX_FILES && control) failures_reported[file] = control->failed_fsyncs;
  return file;
}

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t offset) {
  ssize_t written = REAL(pwrite64)(file, bytes, length, offset);
  const char *name = written > 0 ? name_of(file) : NULL;
  if (!name) return written;
  if (is_recording()) {
    if (write(bytes_file(), bytes, written) != written) abort();
    long long kept_at = lseek(bytes_file(), 0, SEEK_CUR) - written;
    record("write %s %lld %zd %lld", name, (long long)offset, written, kept_at);
  }
  if (locks.write) pass(HOLDER);
  if (strcmp(name, "test.db") == 0) pass(DATABASE_WRITE);
  return written;
}

int ftruncate64(int file, off64_t size) {
  int result = REAL(ftruncate64)(file, size);
  const char *name = result == 0 && is_recording() ? name_of(file) : NULL;
  if (name) record("truncate %s %lld", name, (long long)size);
  return result;
}

int unlink(const char *path) {
  int result = REAL(unlink)(path);
  if (result == 0 && is_recording() && watched_name(path)) record("unlink %s", watched_name(path));
  return result;
}

// The lock makes an fsync's outcome and its place in the record one step.
static int end_fsync(int file, const char *name, bool fails) {
  flock(bytes_file(), LOCK_EX);
  fails |= is_wal(name) && control->lasting && control->failed_fsyncs;
  control->failed_fsyncs += fails;
  bool reports = is_wal(name) && failures_reported[file] != control->failed_fsyncs;
  failures_reported[file] = control->failed_fsyncs;
  record("%s %s", fails ? "fsync-failed" : reports ? "fsync-refused" : "fsync-done", name);
  flock(bytes_file(), LOCK_UN);
  if (reports) errno = EIO;
  return reports ? -1 : 0;
}

int fsync(int file) {
  const char *name = name_of(file);
  if (!name) return 0;
  if (file >= MAX_FILES) abort();
  if (is_recording()) record("fsync %s", name);
  long usual = number_in(getenv("FSYNC_US"));
  if (usual) usleep(usual / 2 + now_us() % usual);
  bool fails = is_wal(name) && pass(locks.checkpoint ? CHECKPOINT_FSYNC : locks.write ? OWN_FSYNC : LEADER);
  if (locks.write) pass(HOLDER);
  return is_recording() ? end_fsync(file, name, fails) : 0;
}

int fdatasync(int file) __attribute__((alias("fsync")));
