// Reads every socket that is ready, calls JavaScript once, and makes all the writes that follow in one system
// call. The sockets stay Node's: it opens and closes them, and writes what the kernel had no room for.
//
// They wait in an epoll set of their own, since libuv allows a descriptor one watcher, and that is Node's.
//
// A write wakes its reader, which often takes the processor as the call returns. With one call that happens
// once. The call is io_submit, which writes to a socket that does not block just as write does, before it
// returns. Unlike io_uring, it is allowed by Docker's default seccomp profile.
#include "sockets.h"

#include <errno.h>

#ifdef __linux__
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel-aio.h"

enum { MAX_TRANSFERS = 64, READ_BYTES = 65536 };

// A read or a write. `length` becomes what was moved, or a negative errno.
struct transfer {
  int32_t descriptor, length;
};

static struct {
  // NULL until all the rest is there.
  napi_env env;
  napi_ref on_reads;
  napi_async_context context;
  uv_poll_t *poll;
  int set, watched;
  char *input;
  struct transfer *table;
} reads;

// NULL unless the argument is an ArrayBuffer of this size at least.
static void *memory_at(const struct call *call, int at, size_t least) {
  void *start = NULL;
  size_t size = 0;
  napi_get_arraybuffer_info(call->env, call->arguments[at], &start, &size);
  return size >= least ? start : NULL;
}

// Each socket gets one read. The kernel puts one that is still ready behind the others.
static int read_ready(void) {
  struct epoll_event events[MAX_TRANSFERS];
  int ready = epoll_wait(reads.set, events, MAX_TRANSFERS, 0);
  int count = 0;
  char *to = reads.input;
  for (int at = 0; at < ready; at++) {
    int descriptor = events[at].data.fd;
    ssize_t length = recv(descriptor, to, READ_BYTES, MSG_DONTWAIT);
    if (length < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    reads.table[count++] = (struct transfer){descriptor, length < 0 ? -errno : (int32_t)length};
    if (length > 0) to += length;
  }
  return count;
}

// As after any event, promises run before this returns, and an exception is an uncaught one.
static void on_ready(uv_poll_t *poll, int status, int events) {
  (void)poll, (void)status, (void)events;
  napi_env env = reads.env;
  napi_handle_scope scope = NULL;
  napi_value function = NULL;
  napi_value value = NULL;
  if (napi_open_handle_scope(env, &scope) != 0) return;
  napi_get_reference_value(env, reads.on_reads, &function);
  napi_create_double(env, read_ready(), &value);
  if (napi_make_callback(env, reads.context, function, function, 1, &value, NULL) != 0 &&
      napi_get_and_clear_last_exception(env, &value) == 0) {
    napi_fatal_exception(env, value);
  }
  napi_close_handle_scope(env, scope);
}

static int start(const struct call *call) {
  napi_env env = call->env;
  napi_value on_reads = call->arguments[0];
  struct uv_loop_s *loop = NULL;
  if (reads.env) return -EBUSY;
  if (!uv_poll_init || napi_get_uv_event_loop(env, &loop) != 0) return -ENOSYS;
  reads.input = memory_at(call, 1, (size_t)MAX_TRANSFERS * READ_BYTES);
  reads.table = memory_at(call, 2, MAX_TRANSFERS * sizeof *reads.table);
  if (!reads.input || !reads.table || napi_create_reference(env, on_reads, 1, &reads.on_reads) != 0 ||
      napi_async_init(env, on_reads, text_of(call, "fairgate.sockets"), &reads.context) != 0) {
    return -EINVAL;
  }
  reads.set = epoll_create1(EPOLL_CLOEXEC);
  if (reads.set < 0) return -errno;
  reads.poll = calloc(1, uv_handle_size(UV_POLL_HANDLE));
  int status = reads.poll ? uv_poll_init(loop, reads.poll, reads.set) : -ENOMEM;
  if (status == 0) {
    reads.env = env;
  } else {
    free(reads.poll);
    close(reads.set);
  }
  return status;
}

napi_value sockets_start(const struct call *call) { return number_of(call, start(call)); }

// A socket that is being read keeps the process alive, as one of Node's does.
napi_value sockets_watch(const struct call *call) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = (int)word_at(call, 0)};
  if (!reads.env) return number_of(call, -EINVAL);
  if (epoll_ctl(reads.set, EPOLL_CTL_ADD, event.data.fd, &event) != 0) return number_of(call, -errno);
  if (reads.watched++ == 0) uv_poll_start(reads.poll, UV_POLL_READABLE, on_ready);
  return number_of(call, 0);
}

napi_value sockets_unwatch(const struct call *call) {
  if (!reads.env || epoll_ctl(reads.set, EPOLL_CTL_DEL, (int)word_at(call, 0), NULL) != 0) return NULL;
  if (--reads.watched == 0) uv_poll_stop(reads.poll);
  return NULL;
}

// 0 where the kernel has none to give, or a sandbox forbids its use. It is made at the first need, since a
// process that has one takes longer to exit.
static unsigned long aio_context(void) {
  static unsigned long context;
  static bool tried;
  if (tried) return context;
  tried = true;
  struct aio_result none;
  if (syscall(SYS_io_setup, (long)MAX_TRANSFERS, &context) != 0 ||
      syscall(SYS_io_submit, context, 0L, NULL) != 0 ||
      syscall(SYS_io_getevents, context, 0L, 0L, &none, NULL) != 0) {
    context = 0;
  }
  return context;
}

// Gives how many of the requests were made, from the first on.
static long write_together(struct aio_request **requests, long count, struct transfer *table) {
  unsigned long context = count > 1 ? aio_context() : 0;
  long made = context ? syscall(SYS_io_submit, context, count, requests) : 0;
  struct aio_result results[MAX_TRANSFERS];
  for (long left = made; left > 0;) {
    long got = syscall(SYS_io_getevents, context, left, left, results, NULL);
    if (got < 0 && errno != EINTR) {
      // Nothing can follow bytes that may or may not have been sent.
      for (long at = 0; at < made; at++) shutdown((int)requests[at]->descriptor, SHUT_RDWR);
      break;
    }
    for (long at = 0; at < got; at++, left--) table[results[at].tag].length = (int32_t)results[at].length;
  }
  return made < 0 ? 0 : made;
}

napi_value sockets_write(const struct call *call) {
  uint32_t length = word_at(call, 2);
  struct transfer *table = length <= MAX_TRANSFERS ? memory_at(call, 1, length * sizeof *table) : NULL;
  uint64_t total = 0;
  for (uint32_t at = 0; table && at < length; at++) total += (uint32_t)table[at].length;
  const char *output = total <= INT32_MAX ? memory_at(call, 0, (size_t)total) : NULL;
  if (!table || !output) return NULL;

  struct aio_request requests[MAX_TRANSFERS];
  struct aio_request *list[MAX_TRANSFERS];
  const char *bytes[MAX_TRANSFERS];
  long count = 0;
  for (uint32_t at = 0; at < length; at++) {
    struct transfer write = table[at];
    table[at].length = 0;
    bytes[at] = output;
    output += write.length;
    if (write.descriptor < 0) continue;
    requests[count] = (struct aio_request){.tag = at,
                                           .operation = AIO_WRITE,
                                           .descriptor = (uint32_t)write.descriptor,
                                           .bytes = (uintptr_t)bytes[at],
                                           .length = (uint32_t)write.length};
    list[count] = &requests[count];
    count++;
  }
  for (long at = write_together(list, count, table); at < count; at++) {
    const struct aio_request *it = &requests[at];
    ssize_t sent = send((int)it->descriptor, bytes[it->tag], (size_t)it->length, MSG_DONTWAIT | MSG_NOSIGNAL);
    table[it->tag].length = sent < 0 ? -errno : (int32_t)sent;
  }
  return NULL;
}

#else
napi_value sockets_start(const struct call *call) { return number_of(call, -ENOSYS); }
napi_value sockets_watch(const struct call *call) { return sockets_start(call); }
napi_value sockets_unwatch(const struct call *call) { return sockets_start(call); }
napi_value sockets_write(const struct call *call) { return sockets_start(call); }
#endif
