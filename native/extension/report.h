// The queue as others see it: a reading for `fairgate status`, and the words for a busy error.
#pragma once
#include "../queue/layout.h"

// Writes three lines: JSON with the numbers, the holder's command, and its SQL. Durations are in
// microseconds.
void report_status(const char *database, char *text, int size);

// With no `database`, says why this thread's last lock was refused, forgets that, and gives the `enum cause`.
// Otherwise says, as a clause, who is in the way of a writer of that file.
EXPORTED int fairgate_explain(const char *database, char *text, int size);

// As people say it: "40 ms", "5.0 s".
const char *duration_of(micros duration, char text[32]);
