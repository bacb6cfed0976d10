/* A step on its way through the ranks: as bytes, and cut into pieces that several can work on at once. */
#pragma once

#include "device/device.h"

/* Replaces the bytes in `wire`. */
void step_pack(const Step *step, Buffer *wire);
/* The step lies in `wire`, and points into it. */
Step *step_unpack(Buffer *wire);
/* Without embeddings. */
size_t step_most_bytes(const DeviceConfig *config);

/* A long prompt's first rows go ahead, a piece at a time. The last piece has the rest of every sequence, and
 * all the selected and tentative rows, so its results are the step's. */
typedef struct Pieces {
    Step step; /* the piece in hand */
    const Step *whole;
    uint32_t size, sequence, sent; /* rows in a piece, and how many of that sequence's have gone ahead */
    int32_t *tokens;
    Position *positions;
    StepSequence *sequences;
    uint32_t *selected;
} Pieces;

bool pieces_open(Pieces *pieces, const DeviceConfig *config, Arena *arena);
void pieces_start(Pieces *pieces, const Step *whole, uint32_t stages, uint32_t least_rows);
bool pieces_next(Pieces *pieces);
