// A program with SQLite built in, and no busy timeout. It speaks as drivers/writers.ts says, and also obeys:
//   fork    leaves an idle child behind, and answers with its pid
//   reopen  closes the file, and goes on in a child that opens it again
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_THREADS = 8, LINE_BYTES = 1024, CHILD_SECONDS = 60 };

static char line[LINE_BYTES];

static sqlite3 *connect_to(const char *file) {
  sqlite3 *db = NULL;
  const char *extension = getenv("EXTENSION");
  if (sqlite3_open(file, &db) || sqlite3_enable_load_extension(db, 1)) exit(1);
  if (extension && sqlite3_load_extension(db, extension, NULL, NULL)) exit(1);
  return db;
}

static void *run(void *db) {
  return sqlite3_exec(db, line, NULL, NULL, NULL) ? (void *)sqlite3_errmsg(db) : NULL;
}

static void run_on_all(sqlite3 **connections, long count) {
  pthread_t threads[MAX_THREADS];
  for (int at = 1; at < count; at++) pthread_create(&threads[at], NULL, run, connections[at]);
  const char *error = run(connections[0]);
  for (int at = 1; at < count; at++) {
    void *result = NULL;
    pthread_join(threads[at], &result);
    if (result) error = result;
  }
  puts(error ? error : "ok");
}

static void leave_child(void) {
  pid_t child = fork();
  if (child) {
    printf("%d\n", child);
    return;
  }
  for (int descriptor = 0; descriptor <= STDERR_FILENO; descriptor++) close(descriptor);
  sleep(CHILD_SECONDS);
  _exit(0);
}

int main(int count, char **words) {
  sqlite3 *connections[MAX_THREADS] = {0};
  long threads = count > 2 ? strtol(words[2], NULL, 10) : 1;
  for (int at = 0; at < threads; at++) connections[at] = connect_to(words[1]);
  while (fgets(line, sizeof line, stdin)) {
    if (strcmp(line, "fork\n") == 0) {
      leave_child();
    } else if (strcmp(line, "reopen\n") == 0) {
      sqlite3_close(connections[0]);
      if (fork()) return wait(NULL) < 0;
      connections[0] = connect_to(words[1]);
      puts("ok");
    } else {
      run_on_all(connections, threads);
    }
    (void)fflush(stdout);
  }
  return 0;
}
