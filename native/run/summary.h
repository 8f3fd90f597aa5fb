// What `fairgate run --summary` prints. Each program counts in a shared file, so one that is killed is
// counted.
#pragma once
#include "../queue/system.h"

enum level { NO_LEVEL, ORDER_LEVEL, FULL_LEVEL };

// One program's counts on one file. The functions below do nothing with NULL.
struct tally;

// NULL if no summary was asked for, or it is full.
struct tally *tally_of(const char *database, const char *command, enum level level);

void tally_turn(struct tally *tally, micros waited, bool in_wal);
// The turn wrote nothing. It was `needless` if the program did not even ask for the lock.
void tally_empty_turn(struct tally *tally, bool needless);

// Nothing tells when a busy handler gives up. So each refusal counts as a timeout until SQLite tries again.
void tally_refusal(struct tally *tally, micros waited);
void tally_retry(struct tally *tally);

// Makes the empty file that FAIRGATE_SUMMARY names ready. If it cannot, it stays empty and this is not 0.
EXPORTED int fairgate_begin_summary(void);

// Prints the summary on stderr.
EXPORTED void fairgate_print_summary(void);
