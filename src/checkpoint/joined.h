/* A quantised folder keeps a matrix's codes and its scales in separate tensors. A Joined is a file that reads
 * as the matrix in one of Weir's own formats, so nothing above the checkpoint knows of the difference. */
#pragma once

#include "checkpoint/checkpoint.h"

typedef struct Joined {
    File file;
    /* MXFP4 and NVFP4 only move bits. BF16 is FP8 times its scale, rounded as transformers rounds it. */
    Format format;
    Tensor codes, scales;                 /* inside their files, with shapes that agree */
    uint64_t block_inputs, block_outputs; /* FP8: the weights that share a scale */
} Joined;

/* Sets up `file`, once the other members are. It owns nothing, so it needs no closing. */
void joined_open(Joined *joined, uint64_t bytes);
