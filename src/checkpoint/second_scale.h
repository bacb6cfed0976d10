/* NVFP4 keeps a float for each whole matrix, in a tensor beside it. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/matrix.h"

typedef struct SecondScale {
    const Tensor *tensor; /* or NULL */
    bool inverse;
    bool missing; /* there should have been one */
} SecondScale;

SecondScale second_scale_find(const Checkpoint *checkpoint, const Matrix *matrix);
/* Sets the `scale` of each of the matrices that one tensor holds. */
bool second_scale_read(SecondScale scale, Matrix *matrices, uint32_t count, Error *error);
