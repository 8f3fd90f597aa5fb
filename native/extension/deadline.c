#include "deadline.h"

enum { INSTRUCTIONS_PER_LOOK = 200 };

static _Thread_local micros set_at;
static _Thread_local micros length;

void fairgate_deadline(int ms) {
  length = ms > 0 ? (micros)ms * MS : 0;
  if (length) set_at = clock_now();
}

static int is_late(void *context) {
  const struct connection *connection = context;
  return length && LOAD(connection->thread) && clock_now() - set_at >= length;
}

void deadline_watch(struct connection *connection) {
  if (connection->db)
    connection->api->progress_handler(connection->db, INSTRUCTIONS_PER_LOOK, is_late, connection);
}
