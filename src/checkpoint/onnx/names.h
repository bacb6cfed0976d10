/* What an export's initialisers are called in a safetensors folder. */
#pragma once

#include "base/json.h"

typedef enum Part {
    PART_UNKNOWN,
    PART_EMBEDDING,
    PART_HEAD,
    PART_MATRIX,
    PART_CONV_OUT,  /* a matrix whose input arrives transposed */
    PART_NORM,      /* with any 1 that the family adds already in it */
    PART_VECTOR,    /* stored as in a folder */
    PART_DECAY,     /* -exp(A_log) */
    PART_ZEROS,     /* a bias that the model does not have */
    PART_ROPE_TABLE /* Weir works it out from the settings */
} Part;

typedef struct Named {
    Part part;
    char name[96];       /* if it holds a '?', it is the q, k and v of that name, one after the other */
    const char *readers; /* unless it is a matrix, the nodes that may use it */
} Named;

Named onnx_name(Str initialiser, bool is_lfm2);
