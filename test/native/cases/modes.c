// Shared caches, deserializing, and the journal and locking modes.
#include <stdio.h>

#include "cases.h"

static void check_shared_cache(const char *name, int flags, int closed_first) {
  sqlite3 *pair[2];
  for (int each = 0; each < 2; each++) pair[each] = load(open_stock(name, flags, FOREVER));
  run(pair[0], "BEGIN; DELETE FROM rows");
  EQUAL(attempt(pair[1], "INSERT INTO rows VALUES (-1)"), SQLITE_LOCKED);
  struct worker *writer = queue_a_writer();
  run(pair[0], "COMMIT");
  join(writer);
  run(pair[1], "INSERT INTO rows VALUES (1)");
  EQUAL(sqlite3_close(pair[closed_first]), SQLITE_OK);
  run(pair[!closed_first], "BEGIN; SELECT * FROM rows; INSERT INTO rows VALUES (2); COMMIT");
  finish(pair[!closed_first], 3);
}

CASE(IN_BOTH_MODES, "connections that share a cache write, and close in either order") {
  for (int first = 0; first < 2; first++) {
    check_shared_cache(DATABASE, SQLITE_OPEN_SHAREDCACHE, first);
    check_shared_cache("file:" DATABASE "?cache=shared", SQLITE_OPEN_URI, first);
  }
}

CASE(IN_BOTH_MODES, "a stock connection goes on using a cache that a gated one has left") {
  sqlite3 *gated = load(open_stock(DATABASE, SQLITE_OPEN_SHAREDCACHE, 0));
  sqlite3 *stock = open_stock(DATABASE, SQLITE_OPEN_SHAREDCACHE, 0);
  run(gated, "INSERT INTO rows VALUES (1)");
  run(stock, "BEGIN; INSERT INTO rows VALUES (2)");
  EQUAL(sqlite3_close(gated), SQLITE_OK);
  run(stock, "COMMIT; INSERT INTO rows VALUES (3)");
  finish(stock, 3);
}

CASE(IN_BOTH_MODES, "deserializing over the main file ends its hold, and the copy can be written") {
  sqlite3 *source = open_stock(":memory:", 0, 0);
  sqlite3_int64 size = 0;
  run(source, "CREATE TABLE rows (n); INSERT INTO rows VALUES (1)");
  unsigned char *bytes = sqlite3_serialize(source, "main", &size, 0);
  sqlite3_close(source);
  sqlite3 *db = open_gated(FOREVER);
  run(db, "SELECT * FROM rows; PRAGMA fairgate_hold");
  struct worker *writer = queue_a_writer();
  unsigned flags = SQLITE_DESERIALIZE_FREEONCLOSE | SQLITE_DESERIALIZE_RESIZEABLE;
  EQUAL(sqlite3_deserialize(db, "main", bytes, size, size, flags), SQLITE_OK);
  join(writer);
  run(load(db), "BEGIN; INSERT INTO rows VALUES (2); COMMIT");
  finish(db, 2);
  finish(open_gated(0), 1);
}

static void set_mode(sqlite3 *db, const char *mode) {
  char sql[64];
  (void)snprintf(sql, sizeof sql, "PRAGMA journal_mode = %s", mode);
  CHECK(answers(db, sql, mode));
}

CASE(ONCE, "turns go on after a change from any journal mode to any other") {
  const char *const modes[] = {"wal", "delete", "truncate", "persist", "memory", "off"};
  enum { MODES = sizeof modes / sizeof *modes };
  sqlite3 *db = open_gated(FOREVER);
  for (int change = 0; change < MODES * MODES; change++) {
    set_mode(db, modes[change / MODES]);
    run(db, "DELETE FROM rows");
    set_mode(db, modes[change % MODES]);
    run(db, "BEGIN; SELECT * FROM rows");
    struct worker *writer = queue_a_writer();
    run(db, "INSERT INTO rows VALUES (1); COMMIT");
    join(writer);
    EQUAL(number(db, "SELECT count(*) FROM rows"), 2);
  }
  finish(db, 2);
}

CASE(IN_BOTH_MODES, "locking_mode = EXCLUSIVE keeps others out until it is NORMAL again") {
  sqlite3 *db = open_gated(FOREVER);
  run(db, "SELECT * FROM rows; PRAGMA locking_mode = EXCLUSIVE; BEGIN; INSERT INTO rows VALUES (1); COMMIT");
  check_others_get(SQLITE_BUSY);
  run(db, "INSERT INTO rows VALUES (2); PRAGMA locking_mode = NORMAL; INSERT INTO rows VALUES (3)");
  check_others_get(SQLITE_OK);
  finish(db, 4);
}

CASE(IN_BOTH_MODES, "locking_mode = EXCLUSIVE from the start keeps others out until it closes") {
  sqlite3 *db = open_gated(FOREVER);
  run(db, "PRAGMA locking_mode = EXCLUSIVE; BEGIN; SELECT * FROM rows; INSERT INTO rows VALUES (1); COMMIT");
  check_others_get(SQLITE_BUSY);
  run(db, "INSERT INTO rows VALUES (2); PRAGMA wal_checkpoint(TRUNCATE)");
  finish(db, 2);
  check_others_get(SQLITE_OK);
}
