/* The host's side of the kernel that draws tokens between steps. */
#pragma once

#include "device/cuda/batch.h"

typedef struct Follower {
    Follow op;
    uint8_t
        *pinned; /* all that `op` reads or writes in the host's memory, but the batch and the candidates */
    ValueId candidates;
} Follower;

uint64_t follower_bytes(const Program *program, const DeviceConfig *config);
/* The caller closes it even after a failure. */
bool follower_open(Follower *follower, const Program *program, const DeviceConfig *config,
                   const Compiled *compiled, Error *error);
void follower_close(Follower *follower);

/* Queues the kernel, which also fetches the batch that has been staged. */
void follower_launch(Follower *follower, Batcher *batcher, const Draw *draws, Gpu *gpu);
void follower_read(const Follower *follower, ValueId value, uint32_t row, void *out);
