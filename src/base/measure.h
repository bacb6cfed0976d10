/* How fast this machine reads, found by trying. Both give bytes a second, or 0 if they cannot tell. */
#pragma once

#include "base/file.h"

/* What this many threads together can read from RAM. It takes up to 512 MB for a fraction of a second. */
double measure_memory_speed(uint32_t threads);

/* Direct reads of an expert's size at random places in `file`, a few at once, for up to three seconds. */
double measure_disk_speed(const File *file);
/* The same for the disk that holds `folder`, which need not exist, by way of a nameless file of `bytes`. */
double measure_folder_speed(const char *folder, uint64_t bytes);
