#include "connection.h"

#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

// A program may have thousands of statements that wait to be collected. The newest come first.
enum { STATEMENTS_SEARCHED = 256 };

struct connection *connections;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void connections_lock(void) { pthread_mutex_lock(&mutex); }
void connections_unlock(void) { pthread_mutex_unlock(&mutex); }

// A child has none of its parent's locks, turns or threads.
static void in_child(void) {
  for (struct connection *each = connections; each; each = each->next) {
    pthread_mutex_init(&each->mutex, NULL);
    each->member.state = IDLE;
    each->member.ticket = 0;
    each->holds = 0;
    each->thread = 0;
  }
  connections_unlock();
}

static void watch_forks(void) { pthread_atfork(connections_lock, connections_unlock, in_child); }

void connection_list(struct connection *connection) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  connections_lock();
  connection->next = connections;
  connection->previous = &connections;
  if (connections) connections->previous = &connection->next;
  connections = connection;
  connections_unlock();
}

void connection_unlist(struct connection *connection) {
  connections_lock();
  *connection->previous = connection->next;
  if (connection->next) connection->next->previous = connection->previous;
  connections_unlock();
}

uintptr_t this_thread(void) { return (uintptr_t)pthread_self(); }

bool is_main_thread(void) {
#ifdef __linux__
  return syscall(SYS_gettid) == getpid();
#else
  return pthread_main_np();
#endif
}

void connection_force_timeout(struct connection *connection) {
  if (!connection->timeout_overwritten || !connection->db) return;
  connection->timeout_overwritten = false;
  connection->api->busy_timeout(connection->db, connection->timeout_ms);
}

static _Thread_local bool in_gated_call;
bool is_in_gated_call(void) { return in_gated_call; }

void connection_enter(struct connection *connection) {
  in_gated_call = true;
  pthread_mutex_lock(&connection->mutex);
  connection_force_timeout(connection);
}

void connection_leave(struct connection *connection) {
  pthread_mutex_unlock(&connection->mutex);
  in_gated_call = false;
}

struct sqlite3_stmt *running_statement(struct connection *connection, bool *none) {
  const struct api *api = connection->api;
  struct sqlite3_stmt *statement = NULL;
  for (int searched = 0; connection->db && searched < STATEMENTS_SEARCHED; searched++) {
    statement = api->next_stmt(connection->db, statement);
    if (!statement && none) *none = true;
    if (!statement || api->stmt_busy(statement)) return statement;
  }
  return NULL;
}

bool has_snapshot(struct connection *connection) {
  return connection->db && connection->sqlite_version >= HAS_TXN_STATE &&
         connection->api->txn_state(connection->db, "main") != TRANSACTION_NONE;
}
