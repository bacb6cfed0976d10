/* One step's input: a ragged batch of rows from several sequences. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/size.h"

enum {
    PAGE_TOKENS = 64, /* one page id names that many entries in every paged state */
    DECODE_TILE = 16  /* the most rows that a decode kernel takes at once */
};

/* Consecutive rows that continue one sequence. */
typedef struct StepSequence {
    uint32_t first_row, rows;
    uint32_t index;        /* cache index of the first row. At 0 the recurrent state starts from zero */
    uint32_t slot;         /* holds its recurrent state */
    const uint32_t *pages; /* page ids for indices 0 to index + rows - 1. Unwritten entries hold anything */
    /* Its rows may prove wrong, so they leave its recurrent state as it was, and the device logs what they
     * would do to it. They are decode rows, and among the step's first DECODE_TILE. */
    bool tentative;
    bool block; /* its rows are the rest of an image */
    /* Its rows' tokens, and for each embedding the complement of its placeholder. Up to LONGEST_NGRAM earlier
     * ones lie before.
     */
    const int32_t *words;
    /* It is a block whose rows see each other in every attention, and each as far back as the first does.
     * Only for a program with OP_CANVAS, or in a draft. */
    bool canvas;
    const float *hints; /* [rows][width], or NULL */
} StepSequence;

SHARED_INLINE int32_t token_of_word(int32_t word) {
    return word < 0 ? ~word : word;
}

typedef struct Position {
    int32_t axis[3]; /* time, height, width; equal for text */
} Position;

typedef enum StepKind {
    STEP_MODEL,
    STEP_DRAFT, /* runs the drafter's ops alone */
    /* Applies rows of the last STEP_MODEL's log to one sequence's recurrent state, which gets the bits that
     * they would have given it. It reads no tokens or positions, and spoils the values. */
    STEP_REPLAY
} StepKind;

typedef struct Step {
    uint32_t rows;
    /* Rows below this take the decode kernels: a row's bits then depend on nothing but its sequence's cached
     * state and its own input. Not on its company or tile, on how its sequence is cut into steps, on page,
     * slot or expert placement, or on the thread count. The others may take faster kernels that round
     * differently. No sequence straddles the boundary. */
    uint32_t decode_rows;
    const int32_t *tokens;    /* [rows]; token t < 0 stands for row -1 - t of `embeddings` */
    const float *embeddings;  /* [embedding_count][width] */
    uint32_t embedding_count; /* at most `rows` */

    const Position *positions;     /* [rows] */
    const StepSequence *sequences; /* in row order, covering every row, each with its own slot */
    uint32_t sequence_count;
    const uint32_t *selected; /* ascending rows for OP_SELECT; with none, ops on selected rows are skipped */
    uint32_t selected_count;
    StepKind kind;
    uint32_t embedding_stride; /* floats, if an embedding has more parts than one */
    uint32_t logged_row;       /* where a replay's rows start in the log */
} Step;
