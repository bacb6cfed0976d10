/* How a diffusion model's canvas changes from step to step. It knows nothing of sessions or devices. */
#pragma once

#include "base/random.h"
#include "models/model.h"

typedef struct Canvas {
    const Diffusion *diffusion;
    uint32_t vocabulary; /* that tokens are drawn from */
    int32_t mask;
    Random random;
    float temperature; /* for the masked kinds; the uniform one has a schedule */
    bool exact;        /* a hint leaves out no token, however unlikely */

    int32_t *tokens; /* [diffusion->block] */
    uint32_t length, step, steps;
    float *hints; /* for the uniform kind, once a step has run: [length][width] */

    struct Guess *guesses;
    Arena arena;
} Canvas;

/* The caller has set the first six members. */
bool canvas_open(Canvas *canvas, Error *error);
void canvas_close(Canvas *canvas);

/* Fills it with noise, to be denoised in at most `steps`. */
void canvas_start(Canvas *canvas, uint32_t length, uint32_t steps);

/* Takes a step's logits, [length][stride], which it overwrites. `*done` says whether the tokens are final. */
bool canvas_update(Canvas *canvas, float *logits, size_t stride, uint32_t threads, bool *done, Error *error);
