// What Linux tells of a process. Elsewhere, nothing is known.
#pragma once
#include <sys/types.h>

#include "../queue/layout.h"

// The program's name and its script's. Its other arguments may hold secrets.
void read_command(pid_t pid, char command[COMMAND_BYTES]);

// Whether it has mapped code from a file with that text in its path.
bool has_mapped(pid_t pid, const char *text);

// 0 if it is not known.
pid_t parent_of(pid_t pid);
bool is_ancestor(pid_t pid);

// How long it has been ready to run, but not running.
micros time_denied_processor(pid_t pid);
