/* GPU memory that has its addresses from the start, and is committed from its beginning on as it is used. */
#pragma once

#include <cuda_runtime_api.h>

#include "base/error.h"

typedef struct Growth {
    uint8_t *start;
    uint64_t bytes, committed;
    uint64_t piece; /* what is committed at a time; 0 if it was all taken at once */
} Growth;

/* Takes it all at once if it is small, or the driver cannot do better. Call growth_close in any case. */
bool growth_open(Growth *growth, uint64_t bytes, const char *what, cudaStream_t stream, Error *error);
/* Makes the first `bytes` usable by what is next given to the stream. New memory holds zeros. */
bool growth_commit(Growth *growth, uint64_t bytes, cudaStream_t stream, Error *error);
void growth_close(Growth *growth);

/* What this process's growths have yet to commit on the thread's card, and so is not free for another model.
 */
uint64_t growth_promised(void);
