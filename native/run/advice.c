#include "advice.h"

#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include "../extension/holder.h"
#include "../extension/settings.h"
#include "summary.h"

// A process that has waited so long for turns in which it only read is told of the way out. Its fellows are
// not.
#define WAITED_IN_VAIN (1000 * MS)
#define ADVISE_EVERY (60000 * MS)

// A program may make a file for each of its tests or tenants.
enum { MAX_SWITCH_NOTICES = 3 };

static struct tally *tally_for(struct connection *connection) {
  if (!connection->tally)
    connection->tally = tally_of(connection->member.database, own_command(), FULL_LEVEL);
  return connection->tally;
}

void advice_turn_began(struct connection *connection, micros waited) {
  connection->turn = (struct turn_record){.is_open = true, .waited = waited};
  tally_turn(tally_for(connection), waited, connection->index);
}

void advice_turn_ended(struct connection *connection) {
  static micros waited_in_vain;
  static bool warned;
  struct turn_record turn = connection->turn;
  struct shared *shared = connection->member.shared;
  connection->turn.is_open = false;
  if (!turn.is_open || turn.wrote) return;
  tally_empty_turn(connection->tally, !turn.asked_to_write);
  if (turn.asked_to_write || !shared || LOAD(warned) || ADD(waited_in_vain, turn.waited) < WAITED_IN_VAIN)
    return;
  micros advised_at = LOAD(shared->advised_at);
  bool is_news = !advised_at || clock_now() - advised_at > ADVISE_EVERY;
  if (is_news && gives_notices() && SWAP(shared->advised_at, advised_at, clock_now())) {
    warn_once(&warned, "transactions that only read ", connection->member.database,
              " are waiting for turns. With --begin deferred they would not, but one that reads and then "
              "writes could fail.");
  }
  STORE(warned, true);
}

// A loader tries a change of journal mode again by itself, so the refusal of a PRAGMA is no timeout.
void advice_refused(struct connection *connection, micros waited) {
  if (!tally_for(connection)) return;
  struct sqlite3_stmt *statement = running_statement(connection, NULL);
  const char *sql = statement ? connection->api->sql(statement) : NULL;
  connection->wait.tallied = !sql || strncasecmp(skip_blanks(sql), "pragma", sizeof "pragma" - 1) != 0;
  if (connection->wait.tallied) tally_refusal(connection->tally, waited);
}

void advice_retried(struct connection *connection) {
  if (connection->wait.tallied) tally_retry(connection->tally);
  connection->wait.tallied = false;
}

void advice_switched(struct connection *connection) {
  static unsigned switches;
  unsigned count = gives_notices() ? ADD(switches, 1) : 0;
  if (!count || count > MAX_SWITCH_NOTICES) return;
  warn_once(&(bool){false}, "switched ", connection->member.database,
            count < MAX_SWITCH_NOTICES
                ? " to WAL mode, so a copy of it needs its -wal file too. --no-wal keeps a file's mode."
                : " to WAL mode too. Further files of this process will not be named.");
}

void advice_mark_process(void) {
#ifdef SYS_memfd_create
  enum { CLOSE_ON_EXEC = 1 };
  int descriptor = is_under_run() ? (int)syscall(SYS_memfd_create, "fairgate-level-full", CLOSE_ON_EXEC) : -1;
  if (descriptor < 0) return;
  (void)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
#endif
}
