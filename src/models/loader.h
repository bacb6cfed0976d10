/* How a family reads a checkpoint. Everything is asked for under both of its names, GGUF's and Hugging
 * Face's, and comes back in one form. Failure is the builder's, and as sticky: results are then harmless
 * stand-ins. */
#pragma once

#include "models/export.h"
#include "models/model.h"
#include "program/builder.h"

struct Loader {
    Builder builder;
    const Checkpoint *checkpoint;
    const Family *family;
    bool gguf;
    bool outline;          /* reads no tensor data */
    const Json *config;    /* the text model's settings */
    const char *hf_prefix; /* of the text model's tensors */
    const char *hf_layers; /* what follows it, before a layer's number */
    bool in_layer;         /* tensor names are those of builder.layer */
    bool *used;            /* [tensor] */
    uint32_t blocks;       /* layers read so far */
    Export *export;        /* or NULL */
};

/* settings.c */

/* A GGUF key comes without its architecture. Either name may be NULL if that kind has no such setting. An
 * HF key may be a path, and may list alternatives: "rope_parameters.rope_theta|rope_theta". */
typedef struct Key {
    const char *gguf, *hf;
} Key;

enum { REQUIRED = 0, MAX_SETTING = 1 << 24 };

const Json *setting(const Loader *loader, Key key);
/* These check that the value is positive and sane, and export it. A fallback of REQUIRED is none. */
uint32_t setting_size(Loader *loader, Key key, uint32_t fallback);
float setting_float(Loader *loader, Key key, float fallback);
/* Refuses the checkpoint if it has the setting, as a string other than `supported`. */
void setting_must_be(Loader *loader, Key key, const char *supported);
/* Refuses the checkpoint if the setting is true, above zero, or an object. */
void setting_must_be_off(Loader *loader, Key key);
/* Returns a times b, which must be a sane width. */
uint32_t size_product(Loader *loader, uint64_t a, uint64_t b);
/* For settings that only GGUF has. They do nothing unless exporting. */
void export_size(Loader *loader, const char *key, uint32_t value);
void export_string(Loader *loader, const char *key, const char *value);
void export_list(Loader *loader, const char *key, const int32_t *values, size_t count);

/* tensors.c */

/* What a folder stores in place of a vector's values. */
typedef enum HfForm {
    HF_PLAIN,
    HF_MINUS_ONE,   /* value - 1 */
    HF_LOG_NEGATIVE /* log(-value) */
} HfForm;

/* Names come without the layer's prefix. A matrix's names also come without ".weight". */
typedef struct Weight {
    const char *gguf, *hf;
    WeightRole role;
    HfForm hf_form;
    /* How GGUF's order differs from a folder's. Reading keeps the checkpoint's own order. */
    Transpose outputs, inputs;
} Weight;

typedef struct Linear {
    Matrix matrix;
    const float *bias; /* if the checkpoint has one */
} Linear;

/* Later names are this layer's; returns false once loading has failed, to end a loop over layers. */
bool loader_enter_layer(Loader *loader, uint32_t layer);
void loader_leave_layers(Loader *loader);

/* Leaves unread, without complaint, any tensors whose names hold `part`. */
void loader_pass_over(Loader *loader, const char *part);

/* The matrix's number of outputs, or 0 if the checkpoint lacks it. */
uint32_t matrix_outputs(Loader *loader, Weight weight);
Linear load_linear(Loader *loader, Weight weight, uint32_t inputs, uint32_t outputs);
/* `outputs` of the rows of a whole matrix: from `first`, in runs of `run` that start `stride` apart. */
Linear linear_part(Loader *loader, Linear whole, uint32_t first, uint32_t outputs, uint32_t run,
                   uint32_t stride);
/* `count` runs of `width` floats. */
const float *load_vector(Loader *loader, Weight weight, uint32_t width, uint32_t count);
bool has_vector(Loader *loader, Weight weight);
/* Exports a vector that a folder does not store. */
void export_vector(Loader *loader, const char *name, const float *values, uint32_t count);
/* Experts as separate, stacked or fused tensors under `hf_module`, or under GGUF's usual names. */
ExpertBank load_experts(Loader *loader, const char *hf_module, uint32_t count, uint32_t outer,
                        uint32_t inner);

static inline ValueId project(Loader *loader, ValueId x, Linear linear) {
    return op_project(&loader->builder, x, linear.matrix, linear.bias);
}
