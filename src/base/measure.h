/* How fast this machine reads, found by trying. Both give bytes a second, and take under a second. */
#pragma once

#include <stdint.h>

/* What this many threads together can read from RAM, using at most 256 MB of it. 0 if that cannot be tried.
 */
double measure_memory_speed(uint32_t threads);

/* Direct reads of an expert's size at random places in `file`, a few at once. 0 if the file is too small to
 * tell, or cannot be read past the page cache. */
double measure_disk_speed(const char *file);
