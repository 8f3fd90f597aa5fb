// Node dies of a --require that it cannot read: under its permission model, as another user, or in a chroot.
// Without the loader it still has the `order` level.
#include "loader.h"

#if defined(__linux__) && defined(__LP64__)
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define OPTION "--require \""
#define LOADER "/dist/register.cjs"

enum { COMMAND_LINE_BYTES = 8192 };

static bool is_named(const char *name) {
  const char *path = (const char *)getauxval(AT_EXECFN);  // NOLINT(performance-no-int-to-ptr)
  const char *slash = path ? strrchr(path, '/') : NULL;
  return strncmp(program_invocation_short_name, name, strlen(name)) == 0 ||
         (slash && strncmp(slash + 1, name, strlen(name)) == 0);
}

static bool has_permission_flag(const char *words, size_t length) {
  return memmem(words, length, "--permission", sizeof "--permission" - 1) ||
         memmem(words, length, "--experimental-permission", sizeof "--experimental-permission" - 1);
}

static bool is_sandboxed(const char *options) {
  if (!is_named("node")) return is_named("deno");
  char words[COMMAND_LINE_BYTES];
  int descriptor = openat(AT_FDCWD, "/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
  ssize_t length = descriptor < 0 ? 0 : read(descriptor, words, sizeof words);
  if (descriptor >= 0) close(descriptor);
  return has_permission_flag(options, strlen(options)) ||
         (length > 0 && has_permission_flag(words, (size_t)length));
}

// Within quotes, NODE_OPTIONS reads a backslash as an escape.
static bool is_readable(const char *from, const char *end) {
  char path[PATH_MAX];
  size_t length = 0;
  for (; from < end && length + 1 < sizeof path; from++) {
    from += *from == '\\';
    path[length++] = *from;
  }
  path[length] = 0;
  return *path != '/' || access(path, R_OK) == 0;
}

void drop_unreadable_loader(void) {
  char *options = getenv("NODE_OPTIONS");
  char *end = options ? strstr(options, LOADER "\"") : NULL;
  if (!end) return;
  char *start = end;
  while (start > options && strncmp(start, OPTION, sizeof OPTION - 1) != 0) start--;
  if (strncmp(start, OPTION, sizeof OPTION - 1) != 0) return;
  end += sizeof LOADER - 1;
  if (is_sandboxed(options) || !is_readable(start + sizeof OPTION - 1, end)) {
    memset(start, ' ', (size_t)(end + 1 - start));
  }
}
#endif
