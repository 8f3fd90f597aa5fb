// The arguments of Linux's io_submit and io_getevents. musl's compilers come without the kernel's headers.
#pragma once
#include <stdint.h>

enum { AIO_WRITE = 1 };

struct aio_request {
  uint64_t tag, unused_flags;
  uint16_t operation, unused_priority;
  uint32_t descriptor;
  uint64_t bytes, length, unused[3];
};

struct aio_result {
  uint64_t tag, request;
  // What was written, or a negative errno.
  int64_t length, unused;
};
