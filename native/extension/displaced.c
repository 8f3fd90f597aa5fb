// SQLite finds a database's WAL and index by name, and never looks again. So after `rm FILE-wal` it commits
// to a file that nobody else can see, and after `mv backup.db FILE` it lays the old WAL over the backup.
//
// Invariants:
//  J1. A commit is written only while the database, its WAL and its index all have their names.
//  J2. No connection reads through a WAL or an index whose name has gone to another.
//  J3. No connection adopts the WAL of another database that is still open.
//  J4. A WAL that holds commits is never deleted. If it cannot stay, it becomes FILE-wal.kept-TIME.
#include "displaced.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include "locks.h"

// To look costs as much as a small read, or a tenth of a commit that needs no fsync.
#define LOOK_EVERY MS
// The inode of a file that had lost its name before it was first looked for.
#define NAMELESS UINT64_MAX

enum { MAX_PATH_BYTES = 4200, SUFFIX_BYTES = 48, COPY_BYTES = 8192, TRIES_FOR_LOCK = 12 };

static const char *name_of(const struct connection *connection, const char *suffix,
                           char path[MAX_PATH_BYTES]) {
  size_t length = strnlen(connection->member.database, MAX_PATH_BYTES - SUFFIX_BYTES);
  memcpy(path, connection->member.database, length);
  memcpy(path + length, suffix, strlen(suffix) + 1);
  return path;
}

// 0 if there is no such file. Once its times have been asked for, Linux gives a file exact ones at its next
// write, which makes the fsync after that twice as slow. So this asks for nothing else.
uint64_t fairgate_inode(const char *path) {
  struct stat file;
#ifdef SYS_statx
  enum { ONLY_INODE = 0x100, WORDS = 32, INODE_WORD = 4 };
  uint64_t words[WORDS];
  if (syscall(SYS_statx, AT_FDCWD, path, 0, ONLY_INODE, words) == 0) return words[INODE_WORD];
  if (errno == ENOENT) return 0;
#endif
  return stat(path, &file) == 0 ? file.st_ino : 0;
}

static uint64_t inode_of(const struct connection *connection, const char *suffix) {
  char path[MAX_PATH_BYTES];
  return fairgate_inode(name_of(connection, suffix, path));
}

static bool named_wal_is_empty(const struct connection *connection) {
  char path[MAX_PATH_BYTES];
  struct stat file;
  return stat(name_of(connection, "-wal", path), &file) != 0 || file.st_size == 0;
}

// An empty WAL has held commits too, if the database has been written since it was made.
int fairgate_wal_was_used(const char *database) {
  char path[MAX_PATH_BYTES];
  struct stat file;
  (void)snprintf(path, sizeof path, "%s-wal", database);
  if (stat(path, &file) != 0) return false;
#ifdef SYS_statx
  enum { BIRTH = 0x800, WORDS = 32, BIRTH_WORD = 10 };
  uint64_t words[WORDS];
  uint32_t given = 0;
  uint32_t nanoseconds = 0;
  if (file.st_size > 0 || syscall(SYS_statx, AT_FDCWD, path, 0, BIRTH, words) != 0 ||
      stat(database, &file) != 0)
    return true;
  memcpy(&given, words, sizeof given);
  memcpy(&nanoseconds, &words[BIRTH_WORD + 1], sizeof nanoseconds);
  time_t seconds = (time_t)words[BIRTH_WORD];
  if (given & BIRTH)
    return file.st_mtim.tv_sec > seconds ||
           (file.st_mtim.tv_sec == seconds && file.st_mtim.tv_nsec >= nanoseconds);
#endif
  return true;
}

// A process that has given up its rights may no longer be allowed to look.
static enum file_state locate(const struct connection *connection, const char *suffix, uint64_t inode) {
  uint64_t found = inode ? inode_of(connection, suffix) : 0;
  return found == inode ? IN_PLACE : found ? REPLACED : errno == ENOENT ? GONE : IN_PLACE;
}

// Whether any is out of place.
static bool look(struct connection *connection, micros now, bool afresh) {
  struct open_files *files = &connection->files;
  if (afresh || files->displaced || now - files->looked_at >= LOOK_EVERY) {
    files->looked_at = now;
    files->database_is = locate(connection, "", files->database);
    files->wal_is = locate(connection, "-wal", files->wal);
    files->index_is = locate(connection, "-shm", files->index);
    files->displaced = files->database_is || files->wal_is || files->index_is;
  }
  return files->displaced;
}

static const char *kept_name(const struct connection *connection, char path[MAX_PATH_BYTES]) {
  struct timespec now = {0};
  char suffix[SUFFIX_BYTES];
  clock_gettime(CLOCK_REALTIME, &now);
  (void)snprintf(suffix, sizeof suffix, "-wal.kept-%lld", now.tv_sec * 1000LL + now.tv_nsec / 1000000);
  return name_of(connection, suffix, path);
}

static void set_wal_aside(const struct connection *connection) {
  char path[MAX_PATH_BYTES];
  char kept[MAX_PATH_BYTES];
  name_of(connection, "-wal", path);
  if (named_wal_is_empty(connection)) {
    unlink(path);
  } else if (rename(path, kept_name(connection, kept)) == 0) {
    warn_once(&(bool){false}, "the database was replaced while it was open. The old one's WAL is kept as ",
              kept, "");
  }
  unlink(name_of(connection, "-shm", path));
}

// The index that another connection of this process has open, for the same database or else for an earlier
// one of its name. 0 if there is none.
static uint64_t index_of_sibling(const struct connection *self, bool same_database) {
  uint64_t index = 0;
  connections_lock();
  for (struct connection *each = connections; each && !index; each = each->next) {
    if (each->api == self->api && (each->files.database == self->files.database) == same_database &&
        strcmp(each->member.database, self->member.database) == 0) {
      index = LOAD(each->files.index);
    }
  }
  connections_unlock();
  return index;
}

// Call it with a shared lock. SQLite empties an index that nobody is using, so only a living one has a mark.
static bool index_is_foreign(struct connection *connection) {
  uint64_t index = inode_of(connection, "-shm");
  if (!index) return false;
  // This process's own locks do not show it that an index is in use, and SQLite would empty it.
  if (index_of_sibling(connection, false) == index) return true;
  volatile void *address = NULL;
  connection->files.mapped_early = true;
  connection->real->shm_map(connection->file, 0, INDEX_REGION_BYTES, false, &address);
  uint64_t mark = address ? ((volatile struct wal_index *)address)->database : 0;
  return mark && mark != connection->files.database;
}

void displaced_unmap(struct connection *connection) {
  if (connection->files.mapped_early) connection->real->shm_unmap(connection->file, false);
  connection->files.mapped_early = false;
}

static void note_database(struct connection *connection) {
  struct open_files *files = &connection->files;
  if (files->database) return;
  files->database = inode_of(connection, "");
  if (connection->member.has_moved(&connection->member)) files->database = NAMELESS;
}

// J3. If others keep this database open, they have adopted that WAL already, and it has to stay.
int displaced_inspect(struct connection *connection) {
  const struct file_methods *real = connection->real;
  struct file *file = connection->file;
  if (!connection->files.are_plain || !real->shm_map || !inode_of(connection, "-shm")) return RESULT_OK;
  note_database(connection);
  if (connection->files.database == NAMELESS) return RESULT_OK;
  int result = RESULT_BUSY;
  for (int tries = 0; result == RESULT_BUSY && tries < TRIES_FOR_LOCK; tries++) {
    if (tries > 0) pause_for(unique_number() % (8 * MS));
    result = real->lock(file, FILE_SHARED);
    if (result != RESULT_OK && tries == 0) return result;
    if (result != RESULT_OK) continue;
    bool foreign = index_is_foreign(connection);
    if (!foreign && file_is_in_wal(file)) return RESULT_OK;
    displaced_unmap(connection);
    if (foreign) result = real->lock(file, FILE_EXCLUSIVE);
    if (foreign && result == RESULT_OK) set_wal_aside(connection);
    real->unlock(file, FILE_UNLOCKED);
  }
  if (result == RESULT_OK || result == RESULT_BUSY || named_wal_is_empty(connection)) return RESULT_OK;
  warn_once(
      &connection->files.warned, "", connection->member.database,
      " was replaced while other programs have the old one open, and the WAL beside it is the old one's. "
      "A read-only connection cannot set that aside: close those programs, or open it once for writing.");
  return RESULT_IOERR_VNODE;
}

void displaced_note_files(struct connection *connection) {
  struct open_files *files = &connection->files;
  if (!files->are_plain) return;
  note_database(connection);
  files->wal = inode_of(connection, "-wal");
  if (!files->wal) files->wal = NAMELESS;
  // SQLite gives a process's connections one index, whatever has its name by now.
  uint64_t shared = index_of_sibling(connection, true);
  uint64_t named = inode_of(connection, "-shm");
  STORE(files->index, shared ? shared : named);
  files->looked_at = clock_now();
  files->displaced = files->database == NAMELESS || files->wal == NAMELESS || files->index != named;
  // It gives another result if the index may only be read.
  volatile void *address = NULL;
  int result = connection->real->shm_map(connection->file, 0, INDEX_REGION_BYTES, false, &address);
  if (result == RESULT_OK && address && !files->displaced)
    SWAP(((volatile struct wal_index *)address)->database, 0, files->database);
}

static int refuse(struct connection *connection, int result) {
  struct open_files *files = &connection->files;
  char rest[160];
  (void)snprintf(
      rest, sizeof rest,
      "%s was moved, deleted or replaced while it was open, so this connection is refused. Close it, "
      "and open the database again.",
      files->database_is ? ""
      : files->wal_is    ? "-wal"
                         : "-shm");
  if (!(connection->options & OWNED)) warn_once(&files->warned, "", connection->member.database, rest);
  return result;
}

bool displaced_is_ruled_out(struct connection *connection) {
  return connection->files.wal && !look(connection, clock_now(), false);
}

int displaced_check_read(struct connection *connection, micros now) {
  struct open_files *files = &connection->files;
  // An `open()` handle's writer reads them to save their commits.
  if ((connection->options & OWNED) && !connection->query_only) return RESULT_OK;
  if (!files->wal || !look(connection, now, false)) return RESULT_OK;
  // A database that has lost its name has no newer commits to miss.
  bool superseded = !files->database_is && (files->wal_is == REPLACED || files->index_is == REPLACED);
  return superseded ? refuse(connection, RESULT_IOERR_VNODE) : RESULT_OK;
}

void displaced_miss_frame(struct connection *connection) {
  if (connection->options & OWNED) return;
  warn_once(
      &connection->files.warned, "", connection->member.database,
      "-wal was deleted or cut short while other programs had it open. Close them, so that they can save "
      "its commits.");
}

int displaced_check_write(struct connection *connection, int64_t offset, bool commits) {
  struct open_files *files = &connection->files;
  if (!files->wal) return RESULT_OK;
  // If the WAL was deleted before this connection came, the index tells of frames that its own does not have.
  int64_t size = offset;
  if (!files->wal_is_whole) connection->real_wal->size(connection->wal, &size);
  files->wal_is_whole = size >= offset;
  if (!files->wal_is_whole) {
    displaced_miss_frame(connection);
    return RESULT_READONLY_DBMOVED;
  }
  bool afresh = commits && (!files->skips_syncs || (connection->options & OWNED));
  if (commits) files->skips_syncs = true;
  return look(connection, clock_now(), afresh) ? refuse(connection, RESULT_READONLY_DBMOVED) : RESULT_OK;
}

// SQLite would copy this connection's frames into the database, and delete whatever has the WAL's name. That
// saves the commits of a WAL that was deleted, unless later ones have been made without them.
bool displaced_may_tidy(struct connection *connection) {
  struct open_files *files = &connection->files;
  if (!files->wal || !look(connection, clock_now(), true)) return true;
  if (files->database_is || !files->wal_is) return false;
  // An index that is still shared would have forgotten this connection's frames.
  return files->index_is ? !fairgate_wal_was_used(connection->member.database)
                         : named_wal_is_empty(connection);
}

static void copy_wal(struct connection *connection) {
  char path[MAX_PATH_BYTES];
  char bytes[COPY_BYTES];
  int64_t size = 0;
  if (connection->real_wal->size(connection->wal, &size) != RESULT_OK || size == 0) return;
  int copy = open(kept_name(connection, path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  bool whole = copy >= 0;
  for (int64_t at = 0; whole && at < size; at += COPY_BYTES) {
    int length = (int)earlier(COPY_BYTES, (uint64_t)(size - at));
    whole = connection->real_wal->read(connection->wal, bytes, length, at) == RESULT_OK &&
            write(copy, bytes, (size_t)length) == length;
  }
  whole = whole && fsync(copy) == 0;
  if (copy >= 0) close(copy);
  if (connection->options & OWNED) return;
  warn_once(&(bool){false}, "a WAL was deleted while it was open, with commits that the database lacks. ",
            path,
            whole ? " is a copy of it." : " could not be written, so they are lost with its last user.");
}

// J4.
void displaced_save_wal(struct connection *connection) {
  struct open_files *files = &connection->files;
  volatile struct wal_index *index = connection->index;
  if (files->wal && index && connection->wal && look(connection, clock_now(), false)) {
    // An `open()` handle does the first by itself, and the second on the connection that writes.
    bool owned = connection->options & OWNED;
    bool unsaved = !files->database_is && files->wal_is && index->backfilled < index->header->frames;
    if (files->database_is == REPLACED && !files->wal_is && !owned) set_wal_aside(connection);
    if (unsaved && !(owned && connection->query_only)) copy_wal(connection);
  }
  files->wal = 0;
  STORE(files->index, 0);
}
