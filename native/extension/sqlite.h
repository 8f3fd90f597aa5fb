// The part of SQLite's stable binary interface that is used here, so that a build needs no headers but
// libc's. test/native/abi.c checks it against SQLite's own.
#pragma once
#include <stdint.h>

struct sqlite3;
struct sqlite3_stmt;
struct sqlite3_context;
struct sqlite3_value;

enum {
  RESULT_OK = 0,
  RESULT_ERROR = 1,
  RESULT_BUSY = 5,
  RESULT_NOMEM = 7,
  RESULT_READONLY = 8,
  RESULT_INTERRUPT = 9,
  RESULT_NOTFOUND = 12,
  RESULT_ROW = 100,
  RESULT_BUSY_SNAPSHOT = 517,
  RESULT_IOERR_SHORT_READ = 522,
  RESULT_READONLY_DBMOVED = 1032,
  RESULT_IOERR_FSYNC = 1034,
  RESULT_IOERR_VNODE = 6922,

  FILE_UNLOCKED = 0,
  FILE_SHARED = 1,
  FILE_RESERVED = 2,
  FILE_EXCLUSIVE = 4,

  SHM_UNLOCK = 1,
  SHM_LOCK = 2,
  SHM_SHARED = 4,
  SHM_EXCLUSIVE = 8,

  CONTROL_LOCKSTATE = 1,
  CONTROL_FILE_POINTER = 7,
  CONTROL_PRAGMA = 14,
  CONTROL_HAS_MOVED = 20,
  CONTROL_COMMIT_PHASETWO = 22,
  CONTROL_VFS_POINTER = 27,
  CONTROL_JOURNAL_POINTER = 28,

  SYNC_NORMAL = 2,
  POWERSAFE_OVERWRITE = 0x1000,
  TEXT_UTF8 = 1,
  TRANSACTION_NONE = 0,
  TRANSACTION_WRITE = 2,
};

struct file {
  const struct file_methods *methods;
};

struct file_methods {
  int version;
  int (*close)(struct file *);
  int (*read)(struct file *, void *, int, int64_t);
  int (*write)(struct file *, const void *, int, int64_t);
  int (*truncate)(struct file *, int64_t);
  int (*sync)(struct file *, int);
  int (*size)(struct file *, int64_t *);
  int (*lock)(struct file *, int);
  int (*unlock)(struct file *, int);
  int (*check_reserved)(struct file *, int *);
  int (*control)(struct file *, int, void *);
  int (*sector_size)(struct file *);
  int (*characteristics)(struct file *);
  // From version 2.
  int (*shm_map)(struct file *, int, int, int, volatile void **);
  int (*shm_lock)(struct file *, int, int, int);
  void (*shm_barrier)(struct file *);
  int (*shm_unmap)(struct file *, int);
  // From version 3.
  void *fetch[2];
};

struct vfs {
  int numbers[3];
  struct vfs *next;
  const char *name;
  void *unused[10];
  int (*sleep)(struct vfs *, int);
};

typedef void sql_function(struct sqlite3_context *, int, struct sqlite3_value **);

// The routines that SQLite hands to an extension. Each copy of SQLite in a process has its own.
struct api {
  void *unused_0[13];
  int (*busy_handler)(struct sqlite3 *, int (*)(void *, int), void *);
  int (*busy_timeout)(struct sqlite3 *, int);
  void *unused_15[13];
  int (*column_int)(struct sqlite3_stmt *, int);
  void *unused_29[28];
  int (*finalize)(struct sqlite3_stmt *);
  void *unused_58[2];
  int (*get_autocommit)(struct sqlite3 *);
  void *unused_61[3];
  void (*interrupt)(struct sqlite3 *);
  void *unused_65[2];
  int (*libversion_number)(void);
  void *unused_68;
  char *(*mprintf)(const char *, ...);
  void *unused_70[5];
  void (*progress_handler)(struct sqlite3 *, int, int (*)(void *), void *);
  void *unused_76[18];
  int (*step)(struct sqlite3_stmt *);
  void *unused_95[21];
  int (*prepare_v2)(struct sqlite3 *, const char *, int, struct sqlite3_stmt **, const char **);
  void *unused_117[10];
  int (*file_control)(struct sqlite3 *, const char *, int, void *);
  void *unused_128[24];
  struct sqlite3_stmt *(*next_stmt)(struct sqlite3 *, struct sqlite3_stmt *);
  const char *(*sql)(struct sqlite3_stmt *);
  void *unused_154[8];
  int (*create_function_v2)(struct sqlite3 *, const char *, int, int, void *, sql_function *, void *, void *,
                            void (*)(void *));
  void *unused_163[17];
  const char *(*db_filename)(struct sqlite3 *, const char *);
  int (*db_readonly)(struct sqlite3 *, const char *);
  void *unused_182[2];
  int (*stmt_busy)(struct sqlite3_stmt *);
  int (*stmt_readonly)(struct sqlite3_stmt *);
  void *unused_186[3];
  const char *(*uri_parameter)(const char *, const char *);
  void *unused_190[62];
  // The table of an older SQLite ends before these.
  int (*txn_state)(struct sqlite3 *, const char *);
  void *unused_253[11];
  const char *(*db_name)(struct sqlite3 *, int);
  void *unused_265;
  int (*is_interrupted)(struct sqlite3 *);
};

enum {
  OLDEST_SQLITE = 3015000,
  HAS_TXN_STATE = 3034000,
  HAS_DB_NAME = 3039000,
  HAS_IS_INTERRUPTED = 3041000,
};

// The slots of `shm_lock`, and the start of the memory that they guard, as in SQLite's file format.
enum { WRITE_SLOT = 0, CHECKPOINT_SLOT = 1, FIRST_READ_SLOT = 3, READ_SLOTS = 5, INDEX_REGION_BYTES = 32768 };

struct index_header {
  uint32_t unused_0[2];
  uint32_t commits;
  uint16_t unused_12;
  uint16_t page_size;
  uint32_t frames;
  uint32_t unused_20[3];
  uint64_t salt;
  uint32_t unused_40[2];
};

struct wal_index {
  struct index_header header[2];
  uint32_t backfilled;
  uint32_t read_marks[READ_SLOTS];
  // The format sets these bytes aside for locks, and SQLite never reads or writes them. Here they hold the
  // inode of the database whose index this is, or 0.
  uint64_t database;
};

static inline uint32_t page_size_in(volatile struct index_header *header) {
  return header->page_size == 1 ? 65536 : header->page_size;
}
