// writer FILE STEP...: runs each step as SQL, and prints the first column of its rows, or its error. The step
// "wait" prints "waiting" and reads a line. With DAEMON set, it first forgets all that it inherited.
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int print_row(void *context, int count, char **values, char **names) {
  (void)context, (void)count, (void)names;
  return puts(values[0] ? values[0] : "NULL") < 0;
}

int main(int count, char **words) {
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  if (getenv("DAEMON")) {
    clearenv();
    for (int descriptor = 3; descriptor < 1024; descriptor++) close(descriptor);
    if (chdir("/") != 0) return 2;
  }
  sqlite3 *db = NULL;
  int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_URI;
  if (count < 2 || sqlite3_open_v2(words[1], &db, flags, NULL) != SQLITE_OK) return 2;
  int status = 0;
  for (int at = 2; at < count; at++) {
    char line[8];
    if (strcmp(words[at], "wait") == 0) {
      if (puts("waiting") < 0 || !fgets(line, sizeof line, stdin)) break;
    } else if (sqlite3_exec(db, words[at], print_row, NULL, NULL) != SQLITE_OK) {
      status = puts(sqlite3_errmsg(db)) >= 0;
    }
  }
  sqlite3_close(db);
  return status;
}
