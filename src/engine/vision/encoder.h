/* Runs a tower over one image at a time, in pieces, so that replies can go on between them. */
#pragma once

#include "engine/vision/optics.h"
#include "media/cut.h"

enum { STAGE_CHUNK = 256 }; /* rows in a step, where they need not all go together */

typedef struct Encoder {
    Tower tower;
    Device *devices[TOWER_MAX_STAGES];
    Position *positions;

    /* How far the image has come. */
    uint32_t view, stage, first_row, layer;
    uint32_t rows;   /* of this stage */
    float *in, *out; /* the stage's; NULL between views */
    size_t written;  /* floats of the result */
    Step step;
    StepSequence sequences[STAGE_CHUNK];
} Encoder;

/* The device's own memory that it takes, and the RAM besides. */
bool encoder_measure(const Optics *optics, uint64_t *own, uint64_t *ram, Error *error);
/* Loads the weights. */
Encoder *encoder_open(const Optics *optics, const Model *text, Error *error);
void encoder_close(Encoder *encoder);

/* Drops the image that is under way, if there is one. Call it after a failure too. */
void encoder_restart(Encoder *encoder);
/* Computes a layer or a chunk. Each call is given the same image, as any of its views, and the same room for
 * cut_tokens rows. Once it sets `*done`, the next call starts on another. */
bool encoder_advance(Encoder *encoder, View image, float *result, bool *done, Error *error);
