// Touching a mapped file past its end raises SIGBUS, and anybody may truncate the queue's file. So a fault
// inside one of these mappings turns it into private zeros, and any other goes to the handler that was there.
//
// A forked child gets the same zeros. The descriptor and the mapping each keep the parent's kernel lock
// alive, and that lock has to die with the parent.
#include "mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// Entries are used again but never freed, so that the signal handler can walk the list with no lock.
static struct mapping *mappings;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction earlier_handler;

static void *map_zeros(void *address) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
  return mmap(address, sizeof(struct shared), PROT_READ | PROT_WRITE, flags, -1, 0);
}

static bool lose(struct mapping *mapping) {
  STORE(mapping->lost, true);
  return map_zeros(mapping->address) != MAP_FAILED;
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
  bool fault = info->si_code == BUS_ADRERR || info->si_code == BUS_OBJERR;
  for (struct mapping *each = LOAD(mappings); each && fault; each = each->next) {
    uintptr_t start = (uintptr_t)LOAD(each->address);
    if (start && (uintptr_t)info->si_addr - start < sizeof(struct shared) && lose(each)) return;
  }
  if (earlier_handler.sa_handler == SIG_DFL || (earlier_handler.sa_handler == SIG_IGN && fault)) {
    (void)signal(number, SIG_DFL);
    (void)raise(number);
  } else if (earlier_handler.sa_handler == SIG_IGN) {
    return;
  } else if (earlier_handler.sa_flags & SA_SIGINFO) {
    earlier_handler.sa_sigaction(number, info, context);
  } else {
    earlier_handler.sa_handler(number);
  }
}

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

// A program that turns into a daemon may have closed it, and opened something else under its number.
static void close_descriptor(struct mapping *mapping) {
  struct stat file;
  bool is_ours =
      mapping->descriptor >= 0 && fstat(mapping->descriptor, &file) == 0 && file.st_ino == mapping->inode;
  if (is_ours) close(mapping->descriptor);
  mapping->descriptor = -1;
}

static void close_file(struct mapping *mapping) {
  if (mapping->descriptor < 0) return;
  lose(mapping);
  close_descriptor(mapping);
}

static void in_child(void) {
  for (struct mapping *each = mappings; each; each = each->next) close_file(each);
  unlock();
}

static void set_up(void) {
  struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaction(SIGBUS, &action, &earlier_handler);
  pthread_atfork(lock, unlock, in_child);
}

struct mapping *mapping_new(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, set_up);
  void *address = map_zeros(NULL);
  if (address == MAP_FAILED) return NULL;
  lock();
  struct mapping *mapping = mappings;
  while (mapping && mapping->address) mapping = mapping->next;
  if (!mapping) {
    mapping = malloc(sizeof *mapping);
    if (mapping) {
      *mapping = (struct mapping){.next = mappings, .descriptor = -1, .lost = true};
      STORE(mappings, mapping);
    }
  }
  if (mapping) STORE(mapping->address, (struct shared *)address);
  unlock();
  if (!mapping) munmap(address, sizeof(struct shared));
  return mapping;
}

void mapping_free(struct mapping *mapping) {
  lock();
  void *address = mapping->address;
  close_descriptor(mapping);
  mapping->lost = true;
  STORE(mapping->address, NULL);
  munmap(address, sizeof(struct shared));
  unlock();
}

bool mapping_open(struct mapping *mapping, const char *path, int flags, unsigned mode) {
  lock();
  int descriptor = open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, mode);
  // A program that has closed stderr may still write to it.
  if (descriptor >= 0 && descriptor <= STDERR_FILENO) {
    int low = descriptor;
    descriptor = fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(low);
  }
  struct stat file;
  mapping->descriptor = descriptor;
  if (descriptor >= 0 && fstat(descriptor, &file) == 0) mapping->inode = file.st_ino;
  unlock();
  return descriptor >= 0;
}

bool mapping_map(struct mapping *mapping, bool writable) {
  int access = PROT_READ | (writable ? PROT_WRITE : 0);
  int flags = MAP_SHARED | MAP_FIXED;
  if (mmap(mapping->address, sizeof(struct shared), access, flags, mapping->descriptor, 0) == MAP_FAILED) {
    return false;
  }
  // Reading ahead would fill the page cache with the file's unused slots.
  madvise(mapping->address, sizeof(struct shared), MADV_RANDOM);
  STORE(mapping->lost, false);
  return true;
}

void mapping_close(struct mapping *mapping) {
  int error = errno;
  lock();
  close_file(mapping);
  unlock();
  errno = error;
}
