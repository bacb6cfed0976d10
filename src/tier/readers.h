/* Threads that bring matrices from their files into a pool, while the caller goes on computing.
 *
 * Matrices are read in pieces, so that several threads share one expert, packing overlaps reading, and an
 * urgent load waits for no more than a piece of another. One thread calls these functions. */
#pragma once

#include "checkpoint/matrix.h"
#include "tier/slots.h"

typedef enum IoMode { IO_MEASURED, IO_DIRECT, IO_BUFFERED } IoMode;

/* Where pieces go: a device's calls of these names. */
typedef struct Packer {
    void *context;
    uint64_t (*packed_bytes)(const Matrix *matrix);
    bool (*pack)(void *context, const PackJob *job, Error *error);
} Packer;

/* Some matrices, for a record that has them back to back. The caller sets the first three members, and leaves
 * it all alone from readers_start until the load is over. */
typedef struct Load {
    const Matrix *const *matrices;
    uint32_t count;
    uint64_t offset;

    bool urgent, dropped, failed;
    uint32_t matrix, row; /* the next piece */
    uint32_t reading;     /* pieces under way */
    uint64_t matrix_offset;
    struct Load *next;
    Error error; /* if it failed */
} Load;

typedef struct ReadCounts {
    uint64_t bytes;
    double seconds; /* during which any read was under way */
    bool direct;    /* the way that reads now take, trials aside */
} ReadCounts;

typedef struct Readers Readers;

/* The memory that one reader needs to read `matrix`. */
uint64_t readers_buffer_bytes(const Matrix *matrix);

Readers *readers_open(Packer packer, uint32_t threads, uint64_t buffer_bytes, IoMode mode, Error *error);
/* Keeps IO_MEASURED to buffered reads for the first `bytes`: those that fill the page cache say nothing of
 * those that will hit it. */
void readers_warm_cache(Readers *readers, uint64_t bytes);
/* Drops the loads that are not over. */
void readers_close(Readers *readers);

/* Loads go in the order that they came, but one that is not urgent only when no urgent one has work left. */
void readers_start(Readers *readers, Load *load, bool urgent);
void readers_hurry(Readers *readers, Load *load);
/* Begins no more of its pieces. If any were left, `dropped` is set. */
void readers_drop(Readers *readers, Load *load);
/* The index of one of `loads` that is over, or `count` if none is and it is not to `wait`. */
size_t readers_find_over(Readers *readers, Load *const *loads, size_t count, bool wait);

ReadCounts readers_counts(Readers *readers);
