// The compiler reads this before each file of the simulator's build, the library's own among them.
#pragma once
#include <fcntl.h>

void interleave(void);
int simulated_fcntl(int descriptor, int command, struct flock *range);

#define INTERLEAVE() interleave()
#define fcntl simulated_fcntl
