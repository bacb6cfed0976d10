#include "models/vision/parts.h"

#include <math.h>
#include <stdio.h>

#include "base/size.h"

enum { MOST_PATCH_SIDE = 64 };

typedef struct Names {
    char gguf[128], hf[192];
} Names;

static Weight in_scope(const Mason *m, Module module, const char *suffix, Names *names) {
    snprintf(names->gguf, sizeof names->gguf, "%s%s%s", m->gguf_scope, module.gguf, suffix);
    snprintf(names->hf, sizeof names->hf, "%s%s%s", m->hf_scope, module.hf, suffix);
    return (Weight){names->gguf, names->hf};
}

void enter_scope(Mason *m, const char *gguf, const char *hf) {
    snprintf(m->gguf_scope, sizeof m->gguf_scope, "%s", gguf);
    snprintf(m->hf_scope, sizeof m->hf_scope, "%s", hf);
}

bool enter_layer(Mason *m, const char *hf_list, uint32_t layer) {
    snprintf(m->gguf_scope, sizeof m->gguf_scope, "v.blk.%u.", layer);
    snprintf(m->hf_scope, sizeof m->hf_scope, "%s.%u.", hf_list, layer);
    m->loader.builder.layer++;
    return !m->loader.builder.failed;
}

void read_shape(Mason *m, const char *hf_layers, const char *hf_heads) {
    Loader *loader = &m->loader;
    Tower *tower = m->tower;
    Key activation = {NULL, "hidden_act"};
    tower->width = setting_size(loader, (Key){"embedding_length", "hidden_size"}, REQUIRED);
    tower->patch_side = setting_size(loader, (Key){"patch_size", "patch_size"}, 16);
    m->inner = setting_size(loader, (Key){"feed_forward_length", "intermediate_size"}, REQUIRED);
    m->layers = setting_size(loader, (Key){"block_count", hf_layers}, REQUIRED);
    m->heads = setting_size(loader, (Key){"attention.head_count", hf_heads}, REQUIRED);
    m->activation =
        str_is(json_str(setting(loader, activation)), "gelu") ? ACTIVATION_GELU : ACTIVATION_GELU_TANH;
    if (m->activation != ACTIVATION_GELU) setting_must_be(loader, activation, "gelu_pytorch_tanh");
    if (tower->patch_side > MOST_PATCH_SIDE || tower->width % m->heads)
        builder_fail(&loader->builder, ERROR_BAD_MODEL,
                     "it has patches of %u pixels, and %u heads in %u values", tower->patch_side, m->heads,
                     tower->width);
}

uint64_t processor_size(Mason *m, const Json *value, const char *name, uint64_t fallback, uint64_t most) {
    int64_t size = value ? json_int(value, 0) : (int64_t)fallback;
    if (size >= 1 && (uint64_t)size <= most) return (uint64_t)size;
    builder_fail(&m->loader.builder, ERROR_BAD_MODEL, "its processor's %s is not a usable size", name);
    return 1;
}

ValueId stage_begin(Mason *m, Stage how, uint32_t inputs) {
    m->tower->stages[m->tower->stage_count] = how;
    return op_input(&m->loader.builder, inputs);
}

void stage_end(Mason *m, ValueId out) {
    Builder *builder = &m->loader.builder;
    Stage *stage = &m->tower->stages[m->tower->stage_count];
    Error *error = builder->error;
    stage->out = builder_tap(builder, out);
    bool ok = builder_finish(builder, &stage->program);
    m->tower->stage_count += ok;
    builder_start(builder, error);
    builder->failed |= !ok;
}

/* A convolution whose stride is its size is a projection, whatever dimensions the file gives it. */
static Matrix patch_matrix(Mason *m, const char *stem, uint32_t inputs) {
    Loader *loader = &m->loader;
    char name[256];
    snprintf(name, sizeof name, "%s%s", loader->hf_prefix, stem);
    uint32_t width = m->tower->width;
    const Tensor *tensor = checkpoint_find(loader->checkpoint, name);
    Matrix matrix = {.inputs = inputs, .outputs = width, .run = width, .stride = width};
    if (!tensor || tensor->unsupported || format_traits(tensor->format)->block_weights != 1 ||
        tensor->bytes != format_bytes(tensor->format, (uint64_t)inputs * width)) {
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "the tensor %s is missing, or is not %u x %u floats",
                     name, inputs, width);
        return matrix;
    }
    loader->used[tensor - loader->checkpoint->tensors] = true;
    return (Matrix){
        tensor->name.data, tensor->file, tensor->offset, tensor->format, inputs, width, width, width};
}

/* GGUF has a tensor for each of a patch's two frames. */
static Matrix join_frames(Mason *m) {
    Builder *b = &m->loader.builder;
    uint32_t inputs = tower_patch_values(m->tower);
    Matrix halves[] = {patch_matrix(m, "v.patch_embd.weight", inputs / 2),
                       patch_matrix(m, "v.patch_embd.weight.1", inputs / 2)},
           joined = halves[0];
    if (halves[0].format != halves[1].format)
        builder_fail(b, ERROR_BAD_MODEL, "the two halves of v.patch_embd differ in type");
    joined.inputs = inputs;
    joined.offset = 0;
    char *bytes = builder_alloc(b, matrix_bytes(&joined), 1);
    if (!bytes) return joined;
    joined.file = m->tower->joined_patches =
        file_from_memory(joined.name, bytes, matrix_bytes(&joined), b->error);
    b->failed = !joined.file;
    size_t plane = matrix_row_bytes(&halves[0]) / 3;
    for (size_t i = 0; !m->loader.outline && !b->failed && i < matrix_bytes(&joined) / plane; i++) {
        const Matrix *half = &halves[i % 2];
        b->failed = !file_read(half->file, half->offset + i / 2 * plane, bytes + i * plane, plane, b->error);
    }
    return joined;
}

void patch_stage(Mason *m, const char *hf_patches, const char *hf_places) {
    Loader *loader = &m->loader;
    Tower *tower = m->tower;
    if (loader->builder.failed) return;
    Names names;
    Module patches = {"patch_embd", hf_patches}, places = {"position_embd", hf_places};
    Weight weight = in_scope(m, patches, ".weight", &names);
    Matrix matrix = loader->gguf && tower->frames == 2
                        ? join_frames(m)
                        : patch_matrix(m, loader->gguf ? weight.gguf : weight.hf, tower_patch_values(tower));
    const float *bias = load_vector(loader, in_scope(m, patches, ".bias", &names), tower->width, 1);
    tower->place_side = (uint32_t)MAX(sqrt(module_outputs(m, places)), 1);
    tower->places = load_vector(loader, in_scope(m, places, ".weight", &names), tower->width,
                                tower->place_side * tower->place_side);
    ValueId x = stage_begin(m, (Stage){.span = 1}, tower_patch_values(tower));
    stage_end(m, op_project(&loader->builder, x, matrix, bias));
}

uint32_t module_outputs(Mason *m, Module module) {
    Names names;
    return matrix_outputs(&m->loader, in_scope(m, module, "", &names));
}

Linear module_linear(Mason *m, Module module, uint32_t inputs, uint32_t outputs) {
    Names names;
    return load_linear(&m->loader, in_scope(m, module, "", &names), inputs, outputs);
}

ValueId layer_norm(Mason *m, ValueId x, Module module, uint32_t width) {
    Names names;
    const float *weight = load_vector(&m->loader, in_scope(m, module, ".weight", &names), width, 1);
    const float *bias = load_vector(&m->loader, in_scope(m, module, ".bias", &names), width, 1);
    return op_norm(&m->loader.builder, x, (NormOp){width, m->epsilon, weight, bias, .centred = true});
}

ValueId attend(Mason *m, ValueId x, const Linear qkv[3], const RopeOp *rope, Module out) {
    Loader *loader = &m->loader;
    Builder *b = &loader->builder;
    uint32_t width = m->tower->width, head_width = width / m->heads;
    ValueId q = project(loader, x, qkv[0]), k = project(loader, x, qkv[1]), v = project(loader, x, qkv[2]);
    if (rope) {
        q = op_rope(b, q, *rope);
        k = op_rope(b, k, *rope);
    }
    x = op_bidirectional(b, q, k, v, (BidirectionalOp){m->heads, m->heads, 1 / sqrtf((float)head_width)});
    return project(loader, x, module_linear(m, out, width, width));
}

ValueId perceptron(Mason *m, ValueId x, Perceptron p) {
    x = project(&m->loader, x, module_linear(m, p.up, p.inputs, p.inner));
    x = op_activate(&m->loader.builder, x, p.activation);
    return project(&m->loader, x, module_linear(m, p.down, p.inner, p.outputs));
}

ValueId layer_perceptron(Mason *m, ValueId x, const char *hf_up, const char *hf_down) {
    uint32_t width = m->tower->width;
    /* Some converters exchanged the two names. */
    bool exchanged = m->inner != width && module_outputs(m, (Module){"ffn_up", hf_up}) == width;
    Module up = {exchanged ? "ffn_down" : "ffn_up", hf_up},
           down = {exchanged ? "ffn_up" : "ffn_down", hf_down};
    return perceptron(m, x, (Perceptron){up, down, width, m->inner, width, m->activation});
}
