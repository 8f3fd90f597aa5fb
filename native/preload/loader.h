#pragma once

// Takes fairgate's loader out of NODE_OPTIONS, if this program would not be allowed to read it.
void drop_unreadable_loader(void);
