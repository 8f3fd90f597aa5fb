#include "member.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/vfs.h>
#endif

#include "mapping.h"

// These locks belong to the descriptor. The older kind belongs to the process, so that its members cannot
// see each other live, which costs only the order among them.
#ifndef F_OFD_SETLK
#define F_OFD_SETLK F_SETLK
#define F_OFD_GETLK F_GETLK
#endif

#define LONGEST_CLAIM_PAUSE (60 * MS)

enum { SLOTS_PROBED = 4, NEW_SLOTS_PROBED = 32, MAGIC_NAME_BYTES = sizeof "fairgate queue " - 1 };

bool member_init(struct member *member, const char *database) {
  size_t length = strlen(database) + 1;
  char *names = malloc(2 * length + sizeof QUEUE_SUFFIX);
  if (!names) return false;
  *member = (struct member){.database = names, .path = names + length};
  memcpy(member->database, database, length);
  memcpy(member->path, database, length);
  memcpy(member->path + length - 1, QUEUE_SUFFIX, sizeof QUEUE_SUFFIX);
  return true;
}

static void detach(struct member *member) {
  if (member->owner) SWAP(member->shared->slots[member->slot].owner, member->owner, 0);
  member->shared = NULL;
  member->owner = member->ticket = 0;
  member->state = IDLE;
}

void member_free(struct member *member) {
  detach(member);
  if (member->mapping) mapping_free(member->mapping);
  free(member->database);
}

bool member_is_outdated(struct member *member, micros now) {
  if (member->shared && LOAD(member->mapping->lost)) return true;
  if (member->shared && member->database_id && LOAD(member->shared->database) != member->database_id)
    return true;
  if (now - member->looked_for_at < LOOK_FOR_FILE_EVERY) return false;
  member->looked_for_at = now;
  struct stat found;
  if (lstat(member->path, &found) != 0) return member->shared != NULL;
  return !member->shared || found.st_ino != member->inode || found.st_dev != member->device ||
         found.st_size < (off_t)sizeof(struct shared);
}

// Two machines would not see one memory. src/sqlite/file.ts names these. FUSE is left out: it is often local,
// and a queue that is not shared costs only order.
static bool is_on_network(const char *path) {
#ifdef __linux__
  static const uint32_t kinds[] = {0x6969,     0x517b,     0xff534d42, 0xfe534d42, 0x1021997,
                                   0x53464846, 0xc36400,   0x5346414f, 0x6b414653, 0xbd00bd0,
                                   0x47504653, 0x19830326, 0xaad7aaea, 0x20030528, 0x786f4256};
  struct statfs found;
  if (statfs(path, &found) != 0) return false;
  for (size_t at = 0; at < sizeof kinds / sizeof *kinds; at++) {
    if ((uint32_t)found.f_type == kinds[at]) return true;
  }
#endif
  return false;
}

// Why the open file cannot serve as a queue, or NULL. It may be somebody's data that has the same name.
static const char *problem_with(int descriptor, const struct stat *file, const struct stat *database) {
  char magic[sizeof QUEUE_MAGIC] = "";
  if (!S_ISREG(file->st_mode)) return "it is not a plain file";
  if (file->st_nlink > 1) return "it has another hard link, so delete it";
  bool trusted = file->st_uid == database->st_uid || file->st_uid == 0 || file->st_uid == geteuid() ||
                 (database->st_mode & S_IWOTH) ||
                 ((database->st_mode & S_IWGRP) && file->st_gid == database->st_gid);
  if (!trusted) return "its owner may not write the database";
  ssize_t length = pread(descriptor, magic, sizeof magic - 1, 0);
  if (length < 0) return strerror(errno);
  if (memcmp(magic, QUEUE_MAGIC, (size_t)length) == 0) return NULL;
  char version = magic[MAGIC_NAME_BYTES];
  if (memcmp(magic, QUEUE_MAGIC, MAGIC_NAME_BYTES) == 0 && version > '1' && version <= '9') {
    return "a later version of fairgate made it";
  }
  return file->st_size == (off_t)sizeof(struct shared) ? NULL : "it is not a queue";
}

// Whoever may write the database may write its queue.
static void follow_database(int descriptor, const struct stat *file, const struct stat *database) {
  if ((file->st_mode ^ database->st_mode) & 0666) fchmod(descriptor, database->st_mode & 0666);
  uid_t owner = geteuid() == 0 ? database->st_uid : file->st_uid;
  if (owner == file->st_uid && database->st_gid == file->st_gid) return;
  if (fchown(descriptor, owner, database->st_gid) != 0) return;
}

// Gives the file its size, and its room on the disk. Otherwise the kernel's answer to a limit on the size is
// SIGXFSZ, and to a full disk SIGBUS, which the library cannot catch in a thread that has blocked it.
static int make_room(int descriptor, const struct stat *file) {
  off_t size = sizeof(struct shared);
  struct rlimit limit;
  if (file->st_size < size) {
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)size) return EFBIG;
    if (ftruncate(descriptor, size) != 0) return errno;
  }
#ifdef __linux__
  bool has_holes = file->st_blocks * 512 < size;
  if (has_holes && fallocate(descriptor, 0, 0, size) != 0 && (errno == ENOSPC || errno == EDQUOT))
    return errno;
#endif
  return 0;
}

// The queue outlives a database that is replaced. The old one's holder then loses the turn, and its waiters
// leave. The turn is read first, so that it cannot be one that was taken for the new database.
static void adopt_queue(struct member *member) {
  struct shared *shared = member->shared;
  uint64_t turn = LOAD(shared->turn);
  uint32_t before = LOAD(shared->database);
  if (before != member->database_id && SWAP(shared->database, before, member->database_id) && before)
    SWAP(shared->turn, turn, 0);
}

static const char *open_and_map(struct member *member, int flags) {
  struct stat file;
  struct stat database = {.st_uid = geteuid(), .st_gid = getegid(), .st_mode = 0644};
  // A broker may be there before its database.
  (void)stat(member->database, &database);
  if (member->has_moved && member->has_moved(member)) return "the database has been moved or deleted";
  member->database_id = member->has_moved ? scramble(database.st_ino) | 1 : 0;
  if ((flags & O_CREAT) && is_on_network(member->database)) return "it is on a network file system";
  if (!member->mapping) member->mapping = mapping_new();
  struct mapping *mapping = member->mapping;
  if (!mapping) return strerror(ENOMEM);
  // In a sticky folder, Linux may refuse O_CREAT for another user's file.
  bool opened = mapping_open(mapping, member->path, flags & ~O_CREAT, 0);
  if (!opened && errno == ENOENT && (flags & O_CREAT)) {
    opened = mapping_open(mapping, member->path, flags, database.st_mode & 0666);
  }
  if (!opened && errno == EACCES) {
    return access(member->path, F_OK) == 0
               ? "this user may not write it, so delete it, or give it the database's owner and mode"
               : strerror(EACCES);
  }
  if (!opened || fstat(mapping->descriptor, &file) != 0) return strerror(errno);
  const char *problem = problem_with(mapping->descriptor, &file, &database);
  if (problem) return problem;
  bool writable = (flags & O_ACCMODE) == O_RDWR;
  if (writable) follow_database(mapping->descriptor, &file, &database);
  int error = writable ? make_room(mapping->descriptor, &file) : 0;
  if (error) return strerror(error);
  if (!writable && file.st_size < (off_t)sizeof(struct shared)) return "it is empty";
  if (!mapping_map(mapping, writable)) return strerror(errno);
  member->device = file.st_dev;
  member->inode = file.st_ino;
  member->shared = mapping->address;
  return NULL;
}

void member_attach(struct member *member, bool create) {
  static bool warned;
  detach(member);
  if (member->mapping) mapping_close(member->mapping);
  const char *problem = open_and_map(member, O_RDWR | (create ? O_CREAT : 0));
  struct shared *shared = member->shared;
  if (!shared) {
    if (member->mapping) mapping_close(member->mapping);
    if (!create) return;
    char rest[200];
    (void)snprintf(rest, sizeof rest, " cannot be used: %s. Writers wait as in stock SQLite, in no order.",
                   problem);
    warn_once(&warned, "", member->path, rest);
  } else if (memcmp(shared->magic, QUEUE_MAGIC, sizeof shared->magic) != 0) {
    if (shared->magic[0]) memset(&shared->statistics, 0, sizeof shared->statistics);
    STORE(shared->created_at, clock_now());
    memcpy(shared->magic, QUEUE_MAGIC, sizeof shared->magic);
  }
  if (shared && member->database_id) adopt_queue(member);
}

bool member_observe(struct member *member) { return !open_and_map(member, O_RDONLY); }

static bool lock_bytes(const struct member *member, short type, uint32_t first, uint32_t count) {
  struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
  return fcntl(member->mapping->descriptor, F_OFD_SETLK, &range) == 0;
}

bool member_is_alive(const struct member *member, uint32_t slot) {
  if (member->owner && slot == member->slot) return true;
  struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = slot, .l_len = 1};
  return fcntl(member->mapping->descriptor, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

static bool claim(struct member *member, uint32_t slot) {
  struct shared *shared = member->shared;
  if (!lock_bytes(member, F_WRLCK, slot, 1)) return false;
  member->slot = slot;
  member->owner = unique_number();
  member->pid = (uint32_t)getpid();
  STORE(shared->tickets[slot], 0);
  STORE(shared->slots[slot].owner, member->owner);
  return true;
}

// With nobody else there, what the file says is left over from the dead, or from before a restart.
static bool claim_empty_queue(struct member *member) {
  struct shared *shared = member->shared;
  if (!lock_bytes(member, F_WRLCK, 0, MAX_SLOTS)) return false;
  uint32_t used = slots_in_use(shared);
  memset(shared->tickets, 0, used * sizeof *shared->tickets);
  memset(shared->slots, 0, used * sizeof *shared->slots);
  STORE(shared->turn, 0);
  STORE(shared->slots_used, 1);
  bool claimed = claim(member, 0);
  lock_bytes(member, F_UNLCK, 1, MAX_SLOTS - 1);
  return claimed;
}

static bool claim_any(struct member *member) {
  struct shared *shared = member->shared;
  if (claim_empty_queue(member)) return true;
  uint32_t used = slots_in_use(shared);
  for (uint32_t slot = 0, tries = 0; slot < used && tries < SLOTS_PROBED; slot++) {
    if (LOAD(shared->slots[slot].owner)) continue;
    if (claim(member, slot)) return true;
    tries++;
  }
  // The dead leave their names behind. Trying a few slots in rotation finds those, and keeps the used ones
  // few.
  for (uint32_t tries = 0; used > 0 && tries < SLOTS_PROBED; tries++) {
    if (claim(member, ADD(shared->last_probed, 1) % used)) return true;
  }
  // Others may have claimed the next few, and not yet counted them.
  for (uint32_t slot = used; slot < MAX_SLOTS && slot < used + NEW_SLOTS_PROBED; slot++) {
    if (claim(member, slot)) return true;
  }
  return false;
}

// A member with no slot goes ahead with no turn, even of a hold. So it first outwaits whoever has locked all
// the slots to claim an empty queue, but only once, since that one may be frozen.
bool member_claim_slot(struct member *member) {
  if (member->owner || !member->shared) return member->owner;
  for (micros pause = 50; !claim_any(member); pause *= 2) {
    member->gave_up_on_slot |= pause > LONGEST_CLAIM_PAUSE;
    if (member->gave_up_on_slot) return false;
    pause_for(pause);
  }
  member->gave_up_on_slot = false;
  return true;
}
