/* Sound files to one channel at SOUND_RATE, and that to the features that a tower reads. */
#pragma once

#include "base/str.h"
#include "models/towers/tower.h"

typedef struct Sound {
    float *samples; /* from -1 to 1 */
    size_t count;
} Sound;

/* Weir reads WAV files of plain samples, and ffmpeg any other. One whose decoding would take more than
 * `limit` bytes is ERROR_BUDGET_TOO_SMALL. The caller frees the samples. */
bool sound_decode(Str file, uint64_t limit, Sound *sound, Error *error);

/* A windowed sinc, which passes nine tenths of the narrower band and stops all that would fold back. */
bool sound_resample(Sound from, uint32_t rate, Sound *to, Error *error);

/* A tower takes a long sound in pieces. A short one is taken as if silence followed it. */
uint32_t sound_pieces(Sound sound);
Sound sound_piece(Sound sound, uint32_t number);
uint32_t sound_padded_count(Sound piece);

/* Writes a row for each of `frames` frames. */
bool sound_write_features(Sound piece, const Listening *listening, uint32_t frames, float *rows,
                          Error *error);
