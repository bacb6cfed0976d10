/* What towers are built from. Failure is as sticky as the loader's, from one stage to the next. */
#pragma once

#include "models/loader.h"
#include "models/towers/tower.h"

typedef struct Mason {
    Loader loader; /* its settings are the tower's own, and its tensors go by their whole names */
    Tower *tower;
    const Model *text;
    uint32_t asked_tokens;                                           /* or 0 */
    const Json *image_processor, *video_processor, *sound_processor; /* a folder's, or NULL */
    char gguf_scope[64], hf_scope[128];                              /* what the names below start with */
    uint32_t heads, inner, layers;
    float epsilon;
    Activation activation;
} Mason;

/* A module's two names, without the scope, ".weight" or ".bias". */
typedef struct Module {
    const char *gguf, *hf;
} Module;

/* parts.c */

void enter_scope(Mason *m, const char *gguf, const char *hf);
/* The same for a layer, which also starts a segment. Returns false once loading has failed. */
bool enter_layer(Mason *m, const char *hf_list, uint32_t layer);

/* Reads the sizes that most towers have. */
void read_shape(Mason *m, const char *hf_layers, const char *hf_heads);
/* A GELU of either kind, or SiLU. */
Activation read_activation(Mason *m, const Json *name, Activation usual);
/* A processor's setting, which must be in [1, most]. */
uint64_t processor_size(Mason *m, const Json *value, const char *name, uint64_t fallback, uint64_t most);
/* A setting of the whole folder, outside the tower's own. NULL for GGUF. */
const Json *outer_setting(const Mason *m, const char *key);

/* Returns the stage's input. `how` has all but the program and its output. */
ValueId stage_begin(Mason *m, Stage how, uint32_t inputs);
void stage_end(Mason *m, ValueId out);

/* The module's tensor with that ending, or NULL. */
const Tensor *module_tensor(const Mason *m, Module module, const char *suffix);
/* How many values that has. */
uint32_t module_values(const Mason *m, Module module, const char *suffix);
/* It as floats in rows of `inputs`, whatever dimensions the file gives it. */
Matrix module_matrix(Mason *m, Module module, const char *suffix, uint32_t inputs, uint32_t outputs);
/* The same, read. They may be infinite. */
float *module_floats(Mason *m, Module module, const char *suffix, uint32_t count);
/* The module's number of outputs, or 0 if there is no such module. */
uint32_t module_outputs(Mason *m, Module module);
Linear module_linear(Mason *m, Module module, uint32_t inputs, uint32_t outputs);
/* Projects x, whatever its width. */
ValueId through(Mason *m, ValueId x, Module module, uint32_t outputs);
uint32_t width_of(const Mason *m, ValueId x);

ValueId layer_norm(Mason *m, ValueId x, Module module, uint32_t width);
/* Over each `group` values. A module without names has no weights. */
ValueId rms_norm(Mason *m, ValueId x, Module module, uint32_t group);

/* Gemma's projections, whose inputs and outputs may have bounds. */
ValueId bound_inputs(Mason *m, ValueId x, Module module);
ValueId bound_outputs(Mason *m, ValueId x, Module module);
Linear bounded_linear(Mason *m, Module module, uint32_t inputs, uint32_t outputs);
ValueId through_bounded(Mason *m, ValueId x, Module module, uint32_t outputs);
/* What both of Gemma's towers end in. */
ValueId gemma_projection(Mason *m, ValueId x, Module module);

/* A rotation whose first half of pairs turns with one axis, and the second with the other. Within each, the
 * frequencies fall from base^-shift[half] towards 1 / base. */
typedef struct Axial {
    uint32_t head_width;
    float base;
    uint8_t axes[2];
    float shifts[2];
} Axial;

enum { BY_ROW = 1, BY_COLUMN = 2 };

RopeOp axial_rope(Mason *m, Axial axial);

typedef struct Looking {
    Linear qkv[3];
    const RopeOp *rope; /* or NULL */
    Module out;
    bool whole_step;
    Module head_norms[2]; /* for queries and keys, if they have names */
} Looking;

/* Three modules, or one that has all three. */
void read_apart(Mason *m, const Module modules[3], Looking *looking);
void read_fused(Mason *m, Module module, Looking *looking);
ValueId attend(Mason *m, ValueId x, const Looking *looking);

typedef struct Perceptron {
    Module up, down;
    uint32_t inner, outputs;
    Activation activation;
} Perceptron;

ValueId perceptron(Mason *m, ValueId x, Perceptron p);
/* The one in a layer. */
ValueId layer_perceptron(Mason *m, ValueId x, const char *hf_up, const char *hf_down);
/* A whole layer with LayerNorms called norm1 and norm2. */
ValueId plain_layer(Mason *m, ValueId x, const Looking *looking, const char *hf_up, const char *hf_down);

/* patches.c */

/* A square of learned places. Without a suffix for its tensor's name, there is none. */
typedef struct Places {
    Module module;
    const char *suffix;
    Stretch stretch;
} Places;

/* For a tower whose tokens are MERGED_ROWS patches. `side` is the setting that says so, or NULL. */
void read_merging(Mason *m, const Json *side);
/* Starts the first stage, and returns the patches' embeddings. */
ValueId embed_patches(Mason *m, Stage how, Module patches, Places places);
/* The MERGED_ROWS rows of each token as one, in a stage that `selects` as many. */
ValueId merge_patches(Mason *m, ValueId x, bool by_channel);

/* conformer.c: what the towers for sound share. */

/* Reads a folder's settings over `usual`. */
void read_listening(Mason *m, Listening usual);
/* As `through`, for a convolution's tensors. */
ValueId through_kernel(Mason *m, ValueId x, Module module, uint32_t outputs);
/* Starts a stage that gathers neighbours, and returns their convolution. */
ValueId convolve_grid(Mason *m, Module module, uint32_t inputs, uint32_t outputs);
/* A whole stage that projects each line of the grid. */
void project_lines(Mason *m, Module module, uint32_t channels, bool by_channel);
/* Rows of sines and cosines of the rows' times, as wide as x. Frequency i is 10000^(-i / steps), times
 * `sign`. */
ValueId sinusoids(Mason *m, ValueId x, float steps, float sign, bool adjacent);
/* A convolution of each channel along time, which ends at the row or is centred on it. */
ValueId convolve_time(Mason *m, ValueId x, Module module, bool centred);
/* The first half of x, times the sigmoid of the second. */
ValueId gate_halves(Mason *m, ValueId x);

void build_qwen_tower(Mason *m);
void build_deepseek_tower(Mason *m);
void build_glm_tower(Mason *m);
void build_minicpm_tower(Mason *m);
void build_gemma_sight(Mason *m);
void build_gemma_unified_sight(Mason *m);
void build_gemma_hearing(Mason *m);
void build_gemma_unified_hearing(Mason *m);
void build_pixtral_tower(Mason *m);
void build_muse_tower(Mason *m);
void build_radio_tower(Mason *m);
void build_parakeet_tower(Mason *m);
