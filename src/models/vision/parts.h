/* What towers are built from. Failure is as sticky as the loader's, from one stage to the next. */
#pragma once

#include "models/loader.h"
#include "models/vision/tower.h"

typedef struct Mason {
    Loader loader; /* its settings are the tower's own, and its tensors go by their whole names */
    Tower *tower;
    const Json *image_processor, *video_processor; /* a folder's, or NULL */
    char gguf_scope[64], hf_scope[128];            /* what the names below start with */
    uint32_t heads, inner, layers;
    float epsilon;
    Activation activation;
} Mason;

/* A module's two names, without the scope, ".weight" or ".bias". */
typedef struct Module {
    const char *gguf, *hf;
} Module;

void enter_scope(Mason *m, const char *gguf, const char *hf);
/* The same for a layer, which also starts a segment. Returns false once loading has failed. */
bool enter_layer(Mason *m, const char *hf_list, uint32_t layer);

/* Reads the sizes that all towers have. */
void read_shape(Mason *m, const char *hf_layers, const char *hf_heads);
/* A processor's setting, which must be in [1, most]. */
uint64_t processor_size(Mason *m, const Json *value, const char *name, uint64_t fallback, uint64_t most);

/* Returns the stage's input. `how` has all but the program and its output. */
ValueId stage_begin(Mason *m, Stage how, uint32_t inputs);
void stage_end(Mason *m, ValueId out);
/* The whole first stage, and the table of places. */
void patch_stage(Mason *m, const char *hf_patches, const char *hf_places);

/* The module's number of outputs, or 0 if there is no such module. */
uint32_t module_outputs(Mason *m, Module module);
Linear module_linear(Mason *m, Module module, uint32_t inputs, uint32_t outputs);
ValueId layer_norm(Mason *m, ValueId x, Module module, uint32_t width);
/* `rope` may be NULL. */
ValueId attend(Mason *m, ValueId x, const Linear qkv[3], const RopeOp *rope, Module out);

typedef struct Perceptron {
    Module up, down;
    uint32_t inputs, inner, outputs;
    Activation activation;
} Perceptron;

ValueId perceptron(Mason *m, ValueId x, Perceptron p);
/* The one in a layer. */
ValueId layer_perceptron(Mason *m, ValueId x, const char *hf_up, const char *hf_down);

void build_qwen_tower(Mason *m);
void build_minicpm_tower(Mason *m);
