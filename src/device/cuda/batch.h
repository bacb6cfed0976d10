/* Sends a Step to the GPU as a Batch, in one copy. Where its arrays lie depends only on how many rows,
 * sequences, selected rows and prefill rows it has, so a graph can be replayed for any step with those
 * counts. */
#pragma once

#include "device/cuda/compile.h"

typedef struct Batcher {
    Batch batch;
    uint8_t *pinned, *on_gpu;
    size_t bytes;        /* of the batch */
    cudaEvent_t sent;    /* after which `pinned` may be written again */
    uint32_t pages_used; /* above the highest id that any step has named */
    uint8_t *history;    /* [slot], as in BatchSequence */
} Batcher;

/* The caller closes it even after a failure. */
bool batcher_open(Batcher *batcher, const DeviceConfig *config, Error *error);
void batcher_close(Batcher *batcher);
/* Refuses a step that exceeds the limits: a stray address would end the GPU's whole context. */
bool batcher_stage(Batcher *batcher, const Step *step, const DeviceConfig *config, const Compiled *compiled,
                   const Gpu *gpu, Error *error);
/* Copies what has been staged to the GPU. */
void batcher_send(Batcher *batcher, Gpu *gpu);
/* Records that every convolution has written the step's histories. */
void batcher_complete(Batcher *batcher, const Step *step);
