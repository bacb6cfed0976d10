/* How a family reads a checkpoint. Everything is asked for under both of its names, GGUF's and Hugging
 * Face's, and comes back in one form. Failure is the builder's, and as sticky: results are then harmless
 * stand-ins. */
#pragma once

#include "models/export.h"
#include "models/model.h"
#include "program/builder.h"

typedef struct Rotations Rotations;
typedef struct Rotated Rotated;

typedef struct Linear {
    Matrix matrix;
    const float *bias; /* if the checkpoint has one */
    Rotated *rotated;  /* if its input is to be rotated first */
} Linear;

struct Loader {
    Builder builder;
    const Checkpoint *checkpoint;
    const Family *family;
    bool gguf;
    bool outline;              /* reads no tensor data */
    const Json *config;        /* the text model's settings */
    const Spelling *spellings; /* the family's, or NULL */
    const char *hf_prefix;     /* of the text model's tensors */
    const char *hf_layers;     /* what follows it, before a layer's number */
    const char *gguf_layers;   /* the same in GGUF, if it is not "blk" */
    bool in_layer;             /* tensor names are those of this layer: */
    uint32_t layer;
    bool *used;                /* [tensor] */
    uint32_t blocks;           /* layers read so far */
    Export *export;            /* or NULL */
    Rotations *rotations;      /* or NULL */
    float yarn_factor;         /* as in Reading */
    bool lengthened;           /* some RoPE has taken it */
    const Checkpoint *drafter; /* as in Reading, as is: */
    bool short_head;
    const Checkpoint *ngram_volume;
    const char *mmproj;
    bool (*fold_tokens)(const Checkpoint *checkpoint, int32_t *classes, uint32_t size, Error *error);
    bool is_guest; /* it reads a drafter's own checkpoint, which the model's rotations do not cover */
    Linear embedding, head; /* once they are read, for a drafter to share */
};

typedef struct Name {
    char text[256];
} Name;

/* model.c: what the names of a folder's text model start with. */
const char *find_hf_prefix(const Checkpoint *checkpoint);

/* settings.c */

/* Replaces, from left to right, each run of whole parts that has a spelling. The first that fits wins. */
Name spelled(const Loader *loader, const char *name);

/* The code for a tensor that is missing or left over. An ONNX export is more likely to be unknown than
 * damaged. */
static inline ErrorCode layout_fault(const Loader *loader) {
    return loader->checkpoint->is_onnx ? ERROR_UNSUPPORTED : ERROR_BAD_MODEL;
}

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
/* The same where zero means none. Only a setting that is there is exported. */
uint32_t setting_count(Loader *loader, Key key);
float setting_amount(Loader *loader, Key key);
bool setting_flag(Loader *loader, Key key, bool fallback);
/* One layer's entry in a list of sizes, or the size that serves them all. Zero if there is none. */
uint32_t setting_of_layer(Loader *loader, Key key, uint32_t layer);
/* For each layer, the place in `kinds` of its entry in a list, which must be there. A kind lists the words,
 * flags or letters that stand for it: "sliding_attention|1". `kinds` ends in NULL. */
int32_t *setting_kinds(Loader *loader, Key key, uint32_t layers, const char *const *kinds);
/* Refuses the checkpoint, naming the setting and its value. */
void setting_refuse(Loader *loader, Key key);
/* Refuses the checkpoint if it has the setting, as anything but one of `supported`: "silu|swish". */
void setting_must_be(Loader *loader, Key key, const char *supported);
/* Refuses the checkpoint if the setting is true, above zero, or an object. */
void setting_must_be_off(Loader *loader, Key key);
/* Returns a times b, which must be a sane width. */
uint32_t size_product(Loader *loader, uint64_t a, uint64_t b);
/* For settings that only GGUF has. They do nothing unless exporting, and a key keeps its first value. */
void export_flag(Loader *loader, const char *key, bool value);
void export_float(Loader *loader, const char *key, float value);
void export_size(Loader *loader, const char *key, uint32_t value);
void export_string(Loader *loader, const char *key, const char *value);
void export_integers(Loader *loader, const char *key, const int64_t *values, size_t count);
void export_list(Loader *loader, const char *key, const int32_t *values, size_t count);
/* Fails if a folder is being converted: "Weir cannot write <what> as GGUF". */
void export_refuse(Loader *loader, const char *what);

/* tensors.c */

/* What a folder stores in place of a vector's values. */
typedef enum HfForm {
    HF_PLAIN,
    HF_MINUS_ONE,   /* value - 1 */
    HF_LOG_NEGATIVE /* log(-value) */
} HfForm;

/* Names come without the layer's prefix. A matrix's names also come without ".weight". A folder's may list
 * alternatives. */
typedef struct Weight {
    const char *gguf, *hf;
    WeightRole role;
    HfForm hf_form;
    /* How GGUF's order differs from a folder's. Reading keeps the checkpoint's own order. */
    Transpose outputs, inputs;
    uint32_t gguf_run; /* if set, GGUF cuts a folder's plain vector into runs this long */
} Weight;

/* Later names are this layer's; returns false once loading has failed, to end a loop over layers. */
bool loader_enter_layer(Loader *loader, uint32_t layer);
void loader_leave_layers(Loader *loader);

/* A loader for another checkpoint, which goes on with the same program. The caller takes its builder back. */
Loader loader_visit(Loader *loader, const Checkpoint *other);

/* Leaves unread, without complaint, any tensors whose names hold `part`. */
void loader_pass_over(Loader *loader, const char *part);

/* The matrix's number of outputs, or 0 if the checkpoint lacks it. */
uint32_t matrix_outputs(Loader *loader, Weight weight);
Linear load_linear(Loader *loader, Weight weight, uint32_t inputs, uint32_t outputs);
/* `outputs` of the rows of a whole matrix: from `first`, in runs of `run` that start `stride` apart. */
Linear linear_part(Loader *loader, Linear whole, uint32_t first, uint32_t outputs, uint32_t run,
                   uint32_t stride);
/* The same for rows that lie back to back. */
Linear linear_rows(Loader *loader, Linear whole, uint32_t first, uint32_t outputs);
/* For a matrix whose name in a folder does not end in ".weight". */
Linear load_bare_linear(Loader *loader, Weight weight, uint32_t inputs, uint32_t outputs);
/* Two matrices with the same input, which a GGUF may hold as one called `merged`. */
void load_linear_pair(Loader *loader, const char *merged, const Weight weights[2], uint32_t inputs,
                      const uint32_t outputs[2], Linear pair[2]);
/* `count` matrices that GGUF stacks along a third dimension, as the rows of one. */
Matrix load_stack(Loader *loader, Weight weight, const char *suffix, uint32_t inputs, uint32_t outputs,
                  uint32_t count);
/* Exports what the family has cut from a folder's tensors. A weight without a GGUF name is not exported
 * whole. */
Linear export_linear(Loader *loader, Weight weight, Linear linear);
/* Passes on a matrix from checkpoint/views.h, or fails if there was no memory for it. */
Matrix checked_view(Loader *loader, Matrix view);
/* Leaves this layer's weight unread, if it is there. */
void pass_over_weight(Loader *loader, Weight weight, const char *suffix);
/* `count` runs of `width` floats. */
const float *load_vector(Loader *loader, Weight weight, uint32_t width, uint32_t count);
/* `stack` of those, along a third dimension. They are not exported. */
const float *load_stacked_vectors(Loader *loader, Weight weight, uint32_t width, uint32_t count,
                                  uint32_t stack);
/* NULL if the checkpoint lacks it. */
const float *load_optional_vector(Loader *loader, Weight weight, uint32_t width, uint32_t count);
bool has_vector(Loader *loader, Weight weight);
/* `count` integers, or zeros in an outline. They are not exported. */
int64_t *load_integers(Loader *loader, Weight weight, size_t count);
/* `count` of `value`. */
float *constant_vector(Loader *loader, float value, uint32_t count);
/* Exports a vector that a folder does not store. */
void export_vector(Loader *loader, const char *name, const float *values, uint32_t count);
/* For a tensor that is not read by the calls above. NULL, with a failure, if it is missing. */
const Tensor *claim_tensor(Loader *loader, Weight weight, const char *suffix);
void export_tensor(Loader *loader, Weight weight, const char *suffix, ExportTensor tensor);

/* experts.c */

typedef struct ExpertShape {
    uint32_t count, outer, inner;
    bool ungated;
    bool may_be_transposed; /* in a folder's stacked tensors, as their shape tells */
} ExpertShape;

/* Experts as separate, stacked or fused tensors under a folder's mlp.experts, or under GGUF's usual names. */
ExpertBank load_experts(Loader *loader, ExpertShape shape);
/* The same with biases. A folder alternates their gate and up outputs, and has them in MXFP4 or transposed.
 */
ExpertBank load_interleaved_experts(Loader *loader, ExpertShape shape);

/* encoding.c */

/* Refuses a folder that is quantised in a way that checkpoint/ does not read. */
bool encoding_check(const Checkpoint *checkpoint, Error *error);
/* Whether the tensor only serves another program's way of rounding. */
bool encoding_is_needless(Str name);
/* Sets the `scale` of each of the NVFP4 matrices that one tensor holds. */
void encoding_load_scales(Loader *loader, Matrix *matrices, uint32_t count);

/* rotation.c */

void rotations_read(Loader *loader);
/* NULL unless the matrix is rotated. `inputs` is its Weight's. */
Rotated *rotation_of(Loader *loader, const Matrix *matrix, Transpose inputs);
ValueId rotation_apply(Loader *loader, ValueId x, Rotated *rotated);
/* For a row of the embedding. `rotated` may be NULL. */
ValueId rotation_undo(Loader *loader, ValueId x, Rotated *rotated);
/* Once the family is built. */
void rotations_check(Loader *loader, bool (*is_unread)(const Loader *loader, Str name));

static inline ValueId project(Loader *loader, ValueId x, Linear linear) {
    if (linear.rotated) x = rotation_apply(loader, x, linear.rotated);
    return op_project(&loader->builder, x, linear.matrix, linear.bias);
}
