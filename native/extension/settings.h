// The environment's variables, for connections that no loader has set up, and for `fairgate run`.
#pragma once
#include "../queue/system.h"

enum { NO_FORCED_TIMEOUT = -1, BAD_TIMEOUT = -2 };

// What a variable is if the program has since removed it. See preload/calls.h.
void settings_fall_back_on(const char *variables);

// "" if it is not set.
const char *setting(const char *name);
bool setting_is(const char *name, const char *value);
// True for 0, false, off and no.
bool setting_is_off(const char *name);
int forced_timeout_ms(void);

bool is_under_run(void);
// Under `fairgate run`, without --quiet.
bool gives_notices(void);

// Whether FAIRGATE_ONLY and FAIRGATE_EXCEPT leave this file in the gate. The path is absolute, with no links.
EXPORTED int fairgate_covers(const char *database);
