// An extension is loaded after its connection has opened the file, so a VFS would come too late. Instead the
// open file is given a copy of its methods, in which those that lock, sync and close are ours.
#include "extension.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "../run/advice.h"
#include "../run/order.h"
#include "busy.h"
#include "controls.h"
#include "displaced.h"
#include "locks.h"
#include "settings.h"
#include "siblings.h"
#include "turn.h"

struct settings {
  bool given;
  int timeout_ms;
  unsigned options;
  uint32_t loop;
};

static _Thread_local struct settings expected;
static _Thread_local struct loaded loaded;
static bool has_global_lock;

struct loaded last_loaded(void) {
  return loaded;
}

int fairgate_expect(int timeout_ms, int options, unsigned loop) {
  bool unused = expected.given;
  expected = (struct settings){options >= 0, timeout_ms < 0 ? UNKNOWN_TIMEOUT : timeout_ms,
                               (unsigned)options | FROM_LOADER, loop};
  return unused;
}

int fairgate_holding(const char *database) {
  enum siblings_have have = siblings_have(database, NULL);
  return have == MOVABLE_WRITE_LOCK ? 2 : have != NOTHING;
}

void fairgate_blocking(const char *database) { turn_block_loop(database); }

// For a connection that no loader has set up.
static struct settings settings_from_variables(void) {
  struct settings settings = {.timeout_ms = UNKNOWN_TIMEOUT, .options = MOVABLE};
  if (setting_is("FAIRGATE_BEGIN", "deferred")) settings.options |= DEFERRED;
  if (has_global_lock) settings.options |= GLOBAL_LOCK;
  if (forced_timeout_ms() >= 0) {
    settings.options |= FORCED_TIMEOUT;
    settings.timeout_ms = forced_timeout_ms();
  }
  return settings;
}

static int own_timeout_ms(struct sqlite3 *db, const struct api *api) {
  int ms = UNKNOWN_TIMEOUT;
  struct sqlite3_stmt *statement = NULL;
  if (api->prepare_v2(db, "PRAGMA busy_timeout", -1, &statement, NULL) == RESULT_OK &&
      api->step(statement) == RESULT_ROW && api->column_int(statement, 0) > 0) {
    ms = api->column_int(statement, 0);
  }
  api->finalize(statement);
  return ms;
}

static void drop_reference(struct connection *connection) {
  if (ADD(connection->references, -1) > 0) return;
  pthread_mutex_destroy(&connection->mutex);
  free(connection);
}

static int on_close(struct file *file) {
  struct connection *connection = connection_of(file);
  connection_unlist(connection);
  connection->holds = 0;
  turn_end(connection);
  if (last_refusal.connection == connection) last_refusal.connection = NULL;
  displaced_unmap(connection);
  file->methods = connection->real;
  int result = file->methods->close(file);
  member_free(&connection->member);
  drop_reference(connection);
  return result;
}

static void on_db_close(void *context) {
  struct connection *connection = context;
  connection->db = NULL;
  drop_reference(connection);
}

// A function that does nothing. It is there for its destructor, which tells when the connection has closed.
static void gated(struct sqlite3_context *context, int count, struct sqlite3_value **values) {
  (void)context, (void)count, (void)values;
}

static bool is_plain(const struct vfs *vfs) { return strncmp(vfs->name, "unix", 4) == 0; }

static void set_up_process(void) {
  // SQLite unloads an extension with its connection, but the handlers and methods in this one live on.
  Dl_info self;
  if (dladdr((void *)&connections, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  has_global_lock = dlsym(RTLD_DEFAULT, "ruby_init");
  dlerror();
}

static void configure(struct connection *connection, struct sqlite3 *db, const struct vfs *vfs,
                      struct settings settings) {
  connection->timeout_ms = settings.timeout_ms;
  connection->lengthened_to_ms = settings.options & LENGTHENED_TIMEOUT ? settings.timeout_ms : INT_MIN;
  connection->member.loop = settings.options & SCHEDULED ? 0 : settings.loop;
  connection->options = settings.options;
  if (connection->api->db_readonly(db, "main")) connection->options |= NO_TURNS;
  // Another VFS may keep the log where one process's sync does nothing for another's writes.
  if (setting_is("FAIRGATE_SYNC", "own") || !is_plain(vfs)) connection->options |= OWN_SYNC;
  // The program has yet to set the timeout that is to be overruled.
  connection->timeout_overwritten = (settings.options & PRELOADED) && (settings.options & FORCED_TIMEOUT);
}

static bool has_moved(struct member *member) {
  struct connection *connection = (struct connection *)((char *)member - offsetof(struct connection, member));
  int moved = false;
  connection->real->control(connection->file, CONTROL_HAS_MOVED, &moved);
  return moved;
}

static void wrap(struct connection *connection) {
  const struct file_methods *real = connection->real;
  size_t size = real->version >= 3   ? sizeof *real
                : real->version == 2 ? offsetof(struct file_methods, fetch)
                                     : offsetof(struct file_methods, shm_map);
  struct file_methods *methods = memcpy(&connection->methods, real, size);
  if (methods->version > 3) methods->version = 3;
  methods->close = on_close;
  methods->lock = on_lock;
  methods->unlock = on_unlock;
  methods->control = on_control;
  if (methods->shm_map) {
    methods->shm_map = on_shm_map;
    methods->shm_lock = on_shm_lock;
    methods->shm_unmap = on_shm_unmap;
  }
  real->control(connection->file, CONTROL_LOCKSTATE, &connection->file_lock);
  connection_list(connection);
  connection->file->methods = methods;
}

static int gate(struct sqlite3 *db, const struct api *api, struct settings settings) {
  loaded = (struct loaded){db, api, NULL};
  const char *path = api->db_filename(db, "main");
  struct file *file = NULL;
  struct vfs *vfs = NULL;
  api->file_control(db, "main", CONTROL_FILE_POINTER, (void *)&file);
  api->file_control(db, "main", CONTROL_VFS_POINTER, (void *)&vfs);
  if (!path || !*path || !file || !file->methods || !vfs || strcmp(vfs->name, "memdb") == 0) return RESULT_OK;
  if ((settings.options & PRELOADED) && !(is_plain(vfs) && fairgate_covers(path))) return RESULT_OK;
  if (file->methods->control(file, CONTROL_FAIRGATE, db) == RESULT_OK) {
    if (settings.given && file->methods->close == on_close && (connection_of(file)->options & PRELOADED)) {
      loaded.connection = connection_of(file);
      configure(loaded.connection, db, vfs, settings);
    }
    return RESULT_OK;
  }
  static pthread_once_t marked = PTHREAD_ONCE_INIT;
  pthread_once(&marked, advice_mark_process);

  struct connection *connection = calloc(1, sizeof *connection);
  if (!connection || !member_init(&connection->member, path)) {
    free(connection);
    return RESULT_NOMEM;
  }
  const char *cache = api->uri_parameter(path, "cache");
  pthread_mutex_init(&connection->mutex, NULL);
  connection->real = file->methods;
  connection->file = file;
  connection->api = api;
  connection->sqlite_version = api->libversion_number();
  connection->db = cache && strcmp(cache, "shared") == 0 ? NULL : db;
  connection->references = 2;
  connection->member.has_moved = has_moved;
  connection->files.are_plain = is_plain(vfs);
  loaded.connection = connection;
  configure(connection, db, vfs, settings);
  if (settings.options & PRELOADED) api->busy_handler(db, busy_wait_by_default, vfs);
  busy_watch_sleeps(vfs);
  wrap(connection);
  // If this fails, it calls the destructor.
  api->create_function_v2(db, "fairgate_gated", 0, TEXT_UTF8, connection, gated, NULL, NULL, on_db_close);
  return RESULT_OK;
}

static pthread_once_t once = PTHREAD_ONCE_INIT;

int sqlite3_fairgate_init(struct sqlite3 *db, char **error, const struct api *api) {
  struct settings settings = expected;
  // A SQLite that is built without loadable extensions gives none of its routines, and the loader is to know.
  if (!api) return RESULT_OK;
  expected.given = false;
  if (!settings.given && setting_is("FAIRGATE", "off")) return RESULT_OK;
  const char *problem = api->libversion_number() < OLDEST_SQLITE ? "fairgate needs SQLite 3.15 or later"
                        : !settings.given && forced_timeout_ms() == BAD_TIMEOUT
                            ? "FAIRGATE_TIMEOUT_MS must be a whole number of milliseconds"
                            : NULL;
  if (problem) {
    if (error) *error = api->mprintf("%s", problem);
    return RESULT_ERROR;
  }
  pthread_once(&once, set_up_process);
  if (!settings.given) {
    settings = settings_from_variables();
    if (settings.options & FORCED_TIMEOUT) {
      api->busy_timeout(db, settings.timeout_ms);
    } else {
      settings.timeout_ms = own_timeout_ms(db, api);
    }
  }
  return gate(db, api, settings);
}

int fairgate_auto_init(struct sqlite3 *db, char **error, const struct api *api) {
  return expected.given ? sqlite3_fairgate_init(db, error, api) : RESULT_OK;
}

// An error here would fail the program's call to open the database.
static int gate_preloaded(struct sqlite3 *db, char **error, const struct api *api) {
  if (expected.given) return sqlite3_fairgate_init(db, error, api);
  if (!api || setting_is("FAIRGATE", "off")) return RESULT_OK;
  pthread_once(&once, set_up_process);
  struct settings settings = settings_from_variables();
  settings.options |= PRELOADED;
  (void)gate(db, api, settings);
  return RESULT_OK;
}

const struct preload_calls *fairgate_preloaded_1(const char *variables) {
  static const struct preload_calls calls = {(void (*)(void))gate_preloaded,
                                             is_in_gated_call,
                                             order_lock,
                                             order_read_tried,
                                             order_unlocked,
                                             order_sleep};
  settings_fall_back_on(variables);
  return &calls;
}
