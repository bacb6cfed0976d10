/* Ranks that are threads of this process, one for each of its GPUs. */
#pragma once

#include "base/error.h"
#include "weir.h"

typedef struct Local Local;

/* What each rank but 0 does, on a thread of its own. */
typedef void LocalWork(const weir_ranks *ranks, void *context);

/* The caller is rank 0. */
Local *local_open(uint32_t count, LocalWork *work, void *context, Error *error);
const weir_ranks *local_ranks(const Local *local);
/* Waits for the others' work to end. */
void local_close(Local *local);

bool ranks_are_local(const weir_ranks *ranks);
/* A library cannot end the process. So once one of these ranks has abandoned the others, their sums are left
 * unmade, and this fails with its reason. */
bool ranks_are_intact(const weir_ranks *ranks, Error *error);
