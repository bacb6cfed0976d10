/* An export's norms, biases and other small weights, and the constants that need no place. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/onnx/reading.h"

enum { LONGEST_COPY = 1 << 20, LONGEST_SHAPE = 8, PIECE = 1024 };

static bool read_copy(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    (void)error;
    memcpy(out, (const char *)(file + 1) + offset, size);
    return true;
}

/* Points the tensor at room for its values, or returns NULL. */
static float *make_copy(Reader *r, uint64_t count, Tensor *tensor) {
    File *copy = count <= LONGEST_COPY
                     ? arena_alloc(&r->checkpoint->arena, 1, sizeof *copy + count * sizeof(float))
                     : NULL;
    if (!copy) return (void)fail_memory(r->error), NULL;
    *copy = (File){r->graph.file->name, count * sizeof(float), read_copy};
    tensor->file = copy, tensor->offset = 0, tensor->format = FORMAT_F32;
    return (float *)(copy + 1);
}

bool onnx_add_ones(Reader *r, const char *name, uint64_t count) {
    Tensor tensor = {.dims = {count, 1, 1, 1, 1}};
    Named named = {PART_VECTOR};
    snprintf(named.name, sizeof named.name, "%s", name);
    float *x = make_copy(r, count, &tensor);
    for (size_t i = 0; x && i < count; i++) x[i] = 1;
    return x && onnx_add(r, tensor, 0, named, NULL, (Rotation){0});
}

/* Undoes what the exporter worked out ahead. */
static bool restore(Reader *r, const Constant *c, Part part, Tensor *tensor) {
    if (part != PART_DECAY && part != PART_ROUTER_SCALE && (part != PART_NORM || !r->dialect->norms_lack_one))
        return true;
    float *x = make_copy(r, c->count, tensor);
    if (!x || !constant_floats(c, 0, c->count, x, r->error)) return false;
    for (size_t i = 0; i < c->count; i++)
        x[i] = part == PART_DECAY  ? logf(-x[i])
               : part == PART_NORM ? x[i] - 1
                                   : x[i] * sqrtf((float)c->count);
    return true;
}

/* Sets `level` to the one value of all its floats, or to NaN. */
static bool read_level(Reader *r, const Constant *c, float *level) {
    for (uint64_t first = 0, count; first < c->count && (!first || !isnan(*level)); first += count) {
        float x[PIECE] = {0};
        if (!constant_floats(c, first, count = MIN(c->count - first, PIECE), x, r->error)) return false;
        if (first == 0) *level = x[0];
        for (size_t i = 0; i < count; i++)
            if (x[i] != *level) *level = NAN;
    }
    return true;
}

/* A convolution's taps may be kept in two shapes, and a layer's factor may be applied to two addends. */
static bool add_once(Reader *r, Tensor tensor, Named named, const Value *output) {
    for (size_t i = 0; i < r->checkpoint->tensor_count; i++)
        if (str_is(r->checkpoint->tensors[i].name, named.name)) return true;
    return onnx_add(r, tensor, 0, named, output, (Rotation){0});
}

bool onnx_read_factor(Reader *r, const Node *node) {
    Named named = name_of(r, node->name);
    const Constant *factor = node->in[1]->constant;
    Tensor tensor;
    return named.part != PART_FACTOR || !factor || !onnx_float_tensor(factor, &tensor) ||
           add_once(r, tensor, named, node->out);
}

/* Beside shapes and numbers, a graph may hold a constant of one level: the weights of a norm that has none.
 */
static bool pass_over(Reader *r, const Value *value) {
    const Constant *c = value->constant;
    Format format;
    float level = NAN;
    if ((!value->uses && !r->graph.has_branches) || c->type == ONNX_I32 || c->type == ONNX_I64 ||
        c->type == ONNX_BOOL || c->count <= LONGEST_SHAPE)
        return true;
    if (constant_format(c, &format) && !read_level(r, c, &level)) return false;
    return !isnan(level) || refuse(r, value->name, "has no place in the model");
}

bool onnx_read_vector(Reader *r, const Value *value) {
    const Constant *c = value->constant;
    Named named = name_of(r, value->name);
    if (c->claimed || named.part == PART_ROPE_TABLE) return true;
    if (!named.part) return pass_over(r, value);
    Tensor tensor;
    bool is_bias = named.part == PART_QKV && c->rank == 1;
    if (part_is_table(named.part) || (part_is_projection(named.part) && !is_bias) ||
        named.part == PART_EXPERTS || !onnx_float_tensor(c, &tensor))
        return (!value->uses && !r->graph.has_branches) ||
               refuse(r, value->name, "has no place in the model");
    if (named.part == PART_ZEROS || (named.part == PART_EXPERT_BIAS && !r->dialect->experts_biased)) {
        float level = 0;
        return read_level(r, c, &level) && (level == 0 || refuse(r, value->name, "is not zero"));
    }
    return restore(r, c, named.part, &tensor) &&
           add_once(r, tensor, named, value->user ? value->user->out : value);
}
