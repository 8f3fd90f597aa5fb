#include "settings.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_LINKS = 8 };

static const char *saved = "";

void settings_fall_back_on(const char *variables) { STORE(saved, variables); }

const char *setting(const char *name) {
  const char *found = getenv(name);
  size_t length = strlen(name);
  for (const char *each = LOAD(saved); !found && *each; each += strlen(each) + 1) {
    if (strncmp(each, name, length) == 0 && each[length] == '=') found = each + length + 1;
  }
  return found ? found : "";
}

bool setting_is(const char *name, const char *value) { return strcasecmp(setting(name), value) == 0; }

bool setting_is_off(const char *name) {
  return setting_is(name, "0") || setting_is(name, "false") || setting_is(name, "off") ||
         setting_is(name, "no");
}

int forced_timeout_ms(void) {
  const char *text = setting("FAIRGATE_TIMEOUT_MS");
  char *end = NULL;
  long long ms = strtoll(text, &end, 10);
  return !*text ? NO_FORCED_TIMEOUT : *end || ms < 0 || ms > INT_MAX ? BAD_TIMEOUT : (int)ms;
}

bool is_under_run(void) { return *setting("FAIRGATE_RUN"); }

bool gives_notices(void) {
  return is_under_run() && (!*setting("FAIRGATE_QUIET") || setting_is_off("FAIRGATE_QUIET"));
}

// The first `length` bytes of a glob, as a path from the folder in which `fairgate run` began.
static void from_start(const char *glob, size_t length, char path[PATH_MAX]) {
  const char *start = *glob == '/' ? "" : is_under_run() ? setting("FAIRGATE_RUN") : ".";
  (void)snprintf(path, PATH_MAX, "%s/%.*s", start, (int)length, glob);
}

// A loader asks before the file is made, when realpath would not follow a link to it. This changes `path`.
static bool leads_to(char path[PATH_MAX], const char *database) {
  char found[PATH_MAX];
  for (int links = 0; links < MAX_LINKS; links++) {
    ssize_t length = readlink(path, found, sizeof found);
    if (length <= 0) break;
    size_t kept = *found == '/' ? 0 : (size_t)(strrchr(path, '/') + 1 - path);
    if (kept + (size_t)length >= PATH_MAX) return false;
    memcpy(path + kept, found, (size_t)length);
    path[kept + (size_t)length] = 0;
  }
  char *name = strrchr(path, '/');
  size_t folder = (size_t)(strrchr(database, '/') - database);
  if (strcmp(name, database + folder) != 0) return false;
  name[1] = 0;
  return realpath(path, found) && (found[1] ? strlen(found) : 0) == folder &&
         !strncmp(found, database, folder);
}

// A glob with no slash is for the file's name. Any other is for its path. Links before the first wildcard are
// followed.
static bool matches(const char *glob, const char *database) {
  char given[PATH_MAX];
  char real[PATH_MAX];
  size_t folders = strcspn(glob, "*?[\\");
  from_start(glob, folders, given);
  if (!glob[folders] && leads_to(given, database)) return true;
  if (!strchr(glob, '/')) return fnmatch(glob, strrchr(database, '/') + 1, 0) == 0;
  while (folders > 0 && glob[folders - 1] != '/') folders--;
  if (strncmp(glob, "**/", 3) == 0) return fnmatch(glob, database, 0) == 0;
  from_start(glob, folders, given);
  if (!realpath(given, real)) return false;
  size_t length = real[1] ? strlen(real) : 0;
  if (strncmp(database, real, length) != 0 || database[length] != '/') return false;
  // "data/**/*.db" is for data/a.db too.
  const char *rest = glob + folders;
  return fnmatch(rest, database + length + 1, 0) == 0 ||
         (strncmp(rest, "**/", 3) == 0 && fnmatch(rest + 3, database + length + 1, 0) == 0);
}

static bool matches_any(const char *lines, const char *database) {
  char glob[PATH_MAX];
  for (size_t length = 0; *lines; lines += length + (lines[length] == '\n')) {
    length = strcspn(lines, "\n");
    (void)snprintf(glob, sizeof glob, "%.*s", (int)length, lines);
    if (matches(glob, database)) return true;
  }
  return false;
}

int fairgate_covers(const char *database) {
  const char *only = setting("FAIRGATE_ONLY");
  if (*database != '/') return true;
  return (!*only || matches_any(only, database)) && !matches_any(setting("FAIRGATE_EXCEPT"), database);
}
