// What SQLite tells the main file besides its locks: PRAGMAs, and the end of a commit.
#pragma once
#include "connection.h"

// Asks a file whether it is gated, by any copy of this library. Its argument is the connection that asks.
enum { CONTROL_FAIRGATE = 0x66616972 };

int on_control(struct file *file, int operation, void *argument);
