// One connection's, or one broker's, membership of a database's queue: the file, and a slot in it.
#pragma once
#include <sys/types.h>

#include "layout.h"

// Every member looks for the file this often while it is in use, so all know of one that is twice as old.
#define LOOK_FOR_FILE_EVERY MS

struct member {
  // The database's name, and the queue's.
  char *database;
  char *path;
  struct mapping *mapping;
  // NULL while there is no queue.
  struct shared *shared;
  dev_t device;
  ino_t inode;
  micros looked_for_at;
  // Whether the database that it has open has lost its name. NULL if it has none open.
  bool (*has_moved)(struct member *member);
  // What `shared->database` is for as long as the queue is its database's, or 0 if it cannot tell.
  uint32_t database_id;
  // The number of its slot, which is its own if `owner` is not 0.
  uint32_t slot;
  uint32_t owner;
  uint32_t pid;
  uint32_t loop;
  bool gave_up_on_slot;

  // The rest belongs to queue.c.
  enum { IDLE, WAITING, HOLDING } state;
  uint32_t ticket;
  micros held_since;
};

// False if there is no memory. It touches no file.
bool member_init(struct member *member, const char *database);
void member_free(struct member *member);

// Whether `shared` is not, or no longer, the file that has the queue's name. Cheap to call often.
bool member_is_outdated(struct member *member, micros now);

// Maps the queue that is there, if there is one that can be used. With `create` it makes one, or warns.
// It forgets any slot, ticket and turn that the member had.
void member_attach(struct member *member, bool create);

// Maps the queue only to look at it. False if there is none that can be read.
bool member_observe(struct member *member);

// False if there is no queue, or all its slots are taken.
bool member_claim_slot(struct member *member);

// Whether a living member has that slot. A pid would mean nothing across containers.
bool member_is_alive(const struct member *member, uint32_t slot);
