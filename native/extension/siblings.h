// A connection's siblings are the others of its thread to the same file. Waiting for one would be waiting
// for itself, so they share one turn.
#pragma once
#include "connection.h"

// The most that any sibling has.
enum siblings_have { NOTHING, TURN, EARLY_LOCK, WRITE_LOCK, MOVABLE_WRITE_LOCK };

enum siblings_have siblings_have(const char *database, struct connection *self);

// Leaves any sibling that has only read with a plain snapshot, as it would have in stock SQLite.
void siblings_unlock(struct connection *self);

// Gives the turn to a sibling that still needs it. False if none does.
bool siblings_inherit(struct connection *self, micros now);

// Whether one of them has a shared lock on the file.
bool siblings_read(const struct connection *self);
