/* Runs a tower over one image or piece of sound at a time, in parts, so that replies can go on between them.
 */
#pragma once

#include "engine/vision/optics.h"
#include "media/cut.h"

typedef struct Encoder Encoder;

/* The device's own memory that it takes, and the RAM besides. */
bool encoder_measure(const Optics *optics, Sense sense, uint64_t *own, uint64_t *ram, Error *error);
/* Loads the weights. */
Encoder *encoder_open(const Optics *optics, Sense sense, const Model *text, Error *error);
void encoder_close(Encoder *encoder);

/* Drops the work that is under way, if there is any. Call it after a failure too. */
void encoder_restart(Encoder *encoder);
/* Computes a layer or a chunk. Each call is given the same sound, or the same image as any of its views, and
 * the same room for its tokens. Once it sets `*done`, the next call starts on another. */
bool encoder_advance(Encoder *encoder, View view, float *result, bool *done, Error *error);
