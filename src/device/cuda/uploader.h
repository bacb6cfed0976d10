/* Brings matrices from their files to the GPU. Each thread reads a piece into pinned memory while the piece
 * before it is being copied and packed. */
#pragma once

#include "device/cuda/compile.h"

enum { MOST_UPLOAD_THREADS = 12, LANES_PER_THREAD = 2 };

typedef struct Uploader {
    Gpu gpu;
    uint32_t threads;
    uint64_t piece_bytes;
    uint8_t *pinned,
        *staging; /* for each lane, a piece in RAM, and on the GPU a piece as read and as packed */
    cudaStream_t streams[MOST_UPLOAD_THREADS * LANES_PER_THREAD];
    uint32_t turns[MOST_UPLOAD_THREADS];
    uint32_t *overflowed; /* pinned, for the kernels to set */
    struct Piece *pieces;
    size_t piece_count, piece_capacity;
} Uploader;

/* What it takes in pinned memory, and twice over on the GPU. */
uint64_t uploader_bytes(const Program *program, uint32_t threads);
/* Sized for the program's matrices. The caller closes it even after a failure. */
bool uploader_open(Uploader *uploader, const Program *program, const Gpu *gpu, uint32_t threads,
                   Error *error);
void uploader_close(Uploader *uploader);
/* Queues a matrix. A failure empties the queue. */
bool uploader_add(Uploader *uploader, Placement placement, Error *error);
/* Uploads everything queued, and waits for it. */
bool uploader_flush(Uploader *uploader, Error *error);
/* Uploads rows that are already read, and waits for them. Threads may do so at once. */
bool uploader_put(Uploader *uploader, Placement placement, const PackJob *job, Error *error);
