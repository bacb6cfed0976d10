/* OP_SUM: through NCCL once the ranks have joined, or else by way of the host. */
#pragma once

#include "device/cuda/compile.h"

typedef struct Sums {
    void *communicator; /* or NULL */
} Sums;

/* As DeviceApi's invite and join. */
bool sums_invite(Ticket *ticket, Error *error);
bool sums_join(Sums *sums, const Ticket *ticket, uint32_t rank, uint32_t count, Error *error);
void sums_leave(Sums *sums);

void sums_launch(const Sums *sums, const Sum *sum, uint32_t rows, Gpu *gpu);
