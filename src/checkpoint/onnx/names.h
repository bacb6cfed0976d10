/* What a built export's initialisers are called in a safetensors folder, before a family's own spellings. */
#pragma once

#include "base/json.h"

/* How one family's exports differ from the others'. */
typedef struct Dialect {
    const char *model_type;

    bool mlp_is_shared; /* its dense network is the shared expert */
    bool experts_biased;
    bool is_gemma; /* embeddings grow by the root of their width, and each expert has a scale */
} Dialect;

/* From config.json, or NULL. */
const Dialect *onnx_dialect(const Json *settings);

typedef enum Part {
    PART_UNKNOWN,
    PART_EMBEDDING,
    PART_LAYER_EMBEDDINGS,
    PART_PLACES, /* a tower's table of them */
    PART_HEAD,
    PART_MATRIX,
    PART_QKV,      /* three matrices or biases, one after the other */
    PART_GATE_UP,  /* two matrices, likewise */
    PART_CONV_OUT, /* a matrix whose input arrives transposed */
    PART_UNTRACED, /* a matrix whose input is never rotated */
    PART_EXPERTS,
    PART_VECTOR,
    PART_DECAY,        /* -exp(A_log) */
    PART_ROUTER_SCALE, /* divided by the root of its width */
    PART_EXPERT_BIAS,
    PART_FACTOR,    /* a layer's one number, which may instead be a nameless input of a node of this name */
    PART_ZEROS,     /* a bias that the model does not have */
    PART_ROPE_TABLE /* Weir works it out from the settings */
} Part;

static inline bool part_is_table(Part part) {
    return part >= PART_EMBEDDING && part <= PART_PLACES;
}

static inline bool part_is_projection(Part part) {
    return part >= PART_HEAD && part <= PART_UNTRACED;
}

typedef struct Named {
    Part part;
    char name[128]; /* a fused one has a '?' where its pieces' names differ */
    uint32_t layer;
} Named;

Named onnx_name(const Dialect *dialect, Str initialiser);
Named onnx_tower_name(Str initialiser);
