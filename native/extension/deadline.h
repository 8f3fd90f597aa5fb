// Statement timeouts for Python's open(), whose own progress handler would need the interpreter's lock.
#pragma once
#include "../preload/calls.h"
#include "connection.h"

// This thread's statements fail as interrupted once `ms` have passed, or with 0 never. It counts only on a
// connection that is watched, and has the turn.
EXPORTED void fairgate_deadline(int ms);

void deadline_watch(struct connection *connection);
