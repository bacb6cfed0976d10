/* CPU threads that compute, where they lie in RAM, some of the experts that a decode step misses on the card.
 * Their share follows their measured speed and the bus's. kernels/gather.h has the exchange. */
#pragma once

#include "device/cuda/compile.h"
#include "device/cuda/kernels/gather.h"

typedef struct Crew Crew;

/* Leaves `*crew` NULL if the CPU can take none of the banks. `link_speed` is in bytes a second. */
bool crew_open(Crew **crew, const Compiled *compiled, const Program *program, const DeviceConfig *config,
               double link_speed, Error *error);
/* No step may be in flight. */
void crew_close(Crew *crew);

/* It has no mailbox if the crew does not take that many rows of that bank. */
Help crew_help(const Crew *crew, uint32_t bank, uint32_t rows);
/* Before anything is launched that may ask, and once all of that is complete. In between, the threads spin.
 */
void crew_wake(Crew *crew, Gpu *gpu);
void crew_rest(Crew *crew);
