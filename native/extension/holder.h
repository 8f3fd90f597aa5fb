// Who has the turn or the lock, for messages and for `fairgate status`.
#pragma once
#include <stddef.h>

#include "../queue/queue.h"

const char *own_command(void);

// Names this process, or a broker's client, as the holder.
void holder_set_self(struct member *member, micros now, const char *sql);
void holder_set(struct shared *shared, uint32_t pid, const char *command, uint32_t loop, micros since);

// Stores the start of the statement with no comments and no literals, which may be secrets.
void holder_set_sql(struct shared *shared, const char *sql);

// The first character that is not white space or part of a comment.
const char *skip_blanks(const char *sql);

// The process that has SQLite's write lock, where Linux tells. False if none is known.
bool find_lock_holder(const char *database, struct holder *holder);
