// Finds programs at the level `none`, for the process that `fairgate run` keeps as the command's parent.
#pragma once
#include "../queue/system.h"

// Says so if the program at that path has SQLite built in, and is statically linked.
EXPORTED void fairgate_check_program(const char *path);

// Looks among this process's descendants for one that has a database open, and was not preloaded into.
// Call it now and then: it remembers those that it has seen.
EXPORTED void fairgate_check_descendants(void);
