// `fairgate run` preloads this into every program, so it does as little as it can. It stands in front of a
// few functions of libc, and of none of SQLite's: a program may have several copies of SQLite, or find it by
// dlsym.
//
// When SQLite first opens a file, the main library is registered with that very copy, if the copy exports the
// means. That is the `full` level. For any other, the locks and sleeps go to order.c.
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include "calls.h"

#if defined(__linux__) && defined(__LP64__)
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "../extension/sqlite.h"
#include "../queue/system.h"
#include "loader.h"

enum { VARIABLES_BYTES = 32768, MAX_CALLERS = 32, SQLITE_FILE_MODE = 0644 };

typedef int open_function(const char *path, int flags, ...);

// A server may clear its environment before it opens a database. Untouched pages cost nothing.
static char variables[VARIABLES_BYTES];
static const char *library_path;
static const struct preload_calls *calls;

// Where this thread is in SQLite's round of trying the lock and sleeping. It is FREE during calls to `calls`.
static _Thread_local enum { FREE, REFUSED, WOKEN } stage __attribute__((tls_model("initial-exec")));

static struct {
  open_function *open, *open64;
  fcntl_function *fcntl, *fcntl64;
  int (*usleep)(useconds_t);
  int (*nanosleep)(const struct timespec *, struct timespec *);
  void *(*dlopen)(const char *, int);
} next;

// Another library's constructor may come before ours.
static void *next_of(void **known, const char *name) {
  if (!LOAD(*known)) STORE(*known, dlsym(RTLD_NEXT, name));
  return LOAD(*known);
}

#define NEXT(name) ((__typeof__(next.name))next_of((void **)&next.name, #name))
#define REPLACES(name) __asm__(#name) EXPORTED

static void load_library(void) {
  void *library = NEXT(dlopen)(library_path, RTLD_LAZY);
  preload_entry *entry = library ? (preload_entry *)dlsym(library, PRELOAD_ENTRY) : NULL;
  if (entry) STORE(calls, entry(variables));
}

static const struct preload_calls *load_calls(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (library_path) pthread_once(&once, load_library);
  return LOAD(calls);
}

// With `base`, only if SQLite is in the object that begins there, and not just among those that it links.
static void register_with(void *handle, const void *base) {
  int (*version)(void) = (int (*)(void))dlsym(handle, "sqlite3_libversion_number");
  int (*add)(void (*)(void)) = (int (*)(void (*)(void)))dlsym(handle, "sqlite3_auto_extension");
  Dl_info found;
  bool right = version && add && (!base || (dladdr((void *)add, &found) && found.dli_fbase == base));
  if (right && version() >= OLDEST_SQLITE && load_calls()) add(calls->gate);
  dlerror();
}

// SQLite runs its automatic extensions after it has opened the file, so this is in time for that connection.
static void meet(void *caller) {
  static void *met[MAX_CALLERS];
  static unsigned count;
  for (int at = 0; at < MAX_CALLERS; at++) {
    if (LOAD(met[at]) == caller) return;
  }
  Dl_info object;
  if (dladdr(caller, &object)) {
    void *handle = NEXT(dlopen)(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    register_with(handle ? handle : RTLD_DEFAULT, object.dli_fbase);
    if (handle) dlclose(handle);
  }
  STORE(met[ADD(count, 1) % MAX_CALLERS], caller);
}

// SQLite passes a mode even when it creates nothing. From others that do not, the argument is noise.
static int open_with(open_function *real, void *caller, const char *path, int flags, va_list rest) {
  mode_t mode = va_arg(rest, mode_t);
  int others = O_WRONLY | O_TRUNC | O_APPEND | O_EXCL | O_NONBLOCK | O_DIRECTORY;
  if (library_path && mode == SQLITE_FILE_MODE && (flags & (O_CLOEXEC | others)) == O_CLOEXEC) {
    int error = errno;
    meet(caller);
    errno = error;
  }
  // An allocator may open a file while it starts, when dlsym could not allocate.
  return real ? real(path, flags, mode) : openat(AT_FDCWD, path, flags, mode);
}

__attribute__((noinline)) static int set_lock(fcntl_function *real, int descriptor, struct flock *range) {
  bool writes = range->l_type == F_WRLCK && range->l_len == 1 &&
                (range->l_start == WAL_WRITE_BYTE || range->l_start == RESERVED_BYTE);
  // The first call to need the library may itself be the extension's.
  if (writes && load_calls() && !calls->is_in_gated_call()) {
    bool refused = false;
    stage = FREE;
    int result = calls->lock(descriptor, range, real, &refused);
    if (refused) stage = REFUSED;
    return result;
  }
  int result = real(descriptor, F_SETLK, range);
  int error = errno;
  bool reads = range->l_type == F_RDLCK && range->l_start == PENDING_BYTE && range->l_len == 1;
  if (reads && (result == 0 ? stage == WOKEN : error == EAGAIN || error == EACCES) && load_calls() &&
      !calls->is_in_gated_call()) {
    stage = FREE;
    stage = calls->read_tried(descriptor, result == 0) ? REFUSED : result == 0 ? WOKEN : FREE;
  }
  if (result == 0 && range->l_type == F_UNLCK && LOAD(calls)) calls->unlocked(descriptor, range);
  errno = error;
  return result;
}

static bool waits_in_queue(micros duration) {
  bool refused = stage == REFUSED;
  stage = FREE;
  int error = errno;
  bool waited = calls->sleep(duration, refused);
  errno = error;
  if (waited) stage = WOKEN;
  return waited;
}

#define OPEN_AS(name)                                                                  \
  int on_##name(const char *path, int flags, ...) REPLACES(name);                      \
  int on_##name(const char *path, int flags, ...) {                                    \
    va_list rest;                                                                      \
    va_start(rest, flags);                                                             \
    int result = open_with(next.name, __builtin_return_address(0), path, flags, rest); \
    va_end(rest);                                                                      \
    return result;                                                                     \
  }

// The usual call ends in a jump: on some processors each return after a system call is costly.
#define FCNTL_AS(name)                                                                               \
  int on_##name(int descriptor, int command, struct flock *range) REPLACES(name);                    \
  int on_##name(int descriptor, int command, struct flock *range) {                                  \
    fcntl_function *real = NEXT(name) ? next.name : NEXT(fcntl);                                     \
    bool passes =                                                                                    \
        command != F_SETLK || !range || !library_path || (LOAD(calls) && calls->is_in_gated_call()); \
    return passes ? real(descriptor, command, range) : set_lock(real, descriptor, range);            \
  }

OPEN_AS(open)
FCNTL_AS(fcntl)

int on_usleep(useconds_t duration) REPLACES(usleep);
int on_usleep(useconds_t duration) {
  return stage != FREE && waits_in_queue(duration) ? 0 : NEXT(usleep)(duration);
}

int on_nanosleep(const struct timespec *span, struct timespec *left) REPLACES(nanosleep);
int on_nanosleep(const struct timespec *span, struct timespec *left) {
  bool waited = stage != FREE && span &&
                waits_in_queue((micros)span->tv_sec * 1000 * MS + (micros)span->tv_nsec / 1000);
  return waited ? 0 : NEXT(nanosleep)(span, left);
}

#ifdef __GLIBC__
OPEN_AS(open64)
FCNTL_AS(fcntl64)

// What is loaded with RTLD_DEEPBIND, as PHP's modules are, calls libc directly, so it is met here instead.
// Every other call must end in a jump, since dlopen searches along the paths of whoever it returns to.
void *on_dlopen(const char *path, int flags) REPLACES(dlopen);
void *on_dlopen(const char *path, int flags) {
  if (!(flags & RTLD_DEEPBIND) || !library_path || !path || *path != '/' || strchr(path, '$')) {
    return NEXT(dlopen)(path, flags);
  }
  void *handle = NEXT(dlopen)(path, flags);
  if (handle) register_with(handle, NULL);
  return handle;
}
#endif

static void save_variables(void) {
  size_t used = 0;
  for (char **each = environ; *each; each++) {
    size_t size = strncmp(*each, "FAIRGATE", sizeof "FAIRGATE" - 1) == 0 ? strlen(*each) + 1 : 0;
    if (!size || used + size >= sizeof variables) continue;
    char *copy = memcpy(variables + used, *each, size);
    used += size;
    if (strncmp(copy, "FAIRGATE_EXTENSION=", sizeof "FAIRGATE_EXTENSION") == 0) {
      library_path = copy + sizeof "FAIRGATE_EXTENSION";
    }
  }
}

__attribute__((constructor)) static void start(void) {
  int error = errno;
  // A signal handler may call these, and may not call dlsym.
  (void)NEXT(open), (void)NEXT(open64), (void)NEXT(fcntl), (void)NEXT(usleep), (void)NEXT(nanosleep);
  if (!NEXT(fcntl64)) next.fcntl64 = next.fcntl;
  dlerror();
  drop_unreadable_loader();
  const char *gate = getenv("FAIRGATE");
  if (getenv("FAIRGATE_RUN") && !(gate && strcasecmp(gate, "off") == 0)) save_variables();
  errno = error;
}
#endif
