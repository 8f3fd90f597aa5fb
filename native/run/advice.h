// What a gated connection's turns tell the user of `fairgate run`: counts for the summary, and two notices.
#pragma once
#include "../extension/connection.h"

void advice_turn_began(struct connection *connection, micros waited);
void advice_turn_ended(struct connection *connection);

void advice_refused(struct connection *connection, micros waited);
void advice_retried(struct connection *connection);

// After a commit during a loader's switch to WAL. Of several that race, only one commits.
void advice_switched(struct connection *connection);

// Leaves a mark in /proc/PID/maps, by which `fairgate doctor` tells the `full` level from `order`.
void advice_mark_process(void);
