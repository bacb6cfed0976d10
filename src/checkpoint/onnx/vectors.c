/* An export's norms, biases and other small weights, and the constants that need no place. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/onnx/reading.h"

enum { LONGEST_COPY = 1 << 20, PIECE = 1024 };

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
    if (part != PART_DECAY && part != PART_ROUTER_SCALE) return true;
    float *x = make_copy(r, c->count, tensor);
    if (!x || !constant_floats(c, 0, c->count, x, r->error)) return false;
    for (size_t i = 0; i < c->count; i++)
        x[i] = part == PART_DECAY ? logf(-x[i]) : x[i] * sqrtf((float)c->count);
    return true;
}

/* Sets `level` to the one value of all its floats, or of all but the zeros of a mask. Otherwise it is NaN. */
static bool read_level(Reader *r, const Constant *c, bool is_mask, float *level) {
    for (uint64_t first = 0, count; first < c->count && (!first || !isnan(*level)); first += count) {
        float x[PIECE] = {0};
        if (!constant_floats(c, first, count = MIN(c->count - first, PIECE), x, r->error)) return false;
        if (first == 0) *level = x[0];
        for (size_t i = 0; i < count; i++)
            if (x[i] != *level && !(is_mask && x[i] == 0)) *level = is_mask && *level == 0 ? x[i] : NAN;
    }
    return true;
}

/* A convolution's taps may be kept in two shapes, and a layer's factor may be applied to two addends. */
static bool add_once(Reader *r, Tensor tensor, Named named, const Value *output) {
    return onnx_find(r, named.name) || onnx_add(r, tensor, 0, named, output, (Rotation){0});
}

static bool hold_the_same(const Tensor *a, const Tensor *b) {
    if (a->file->read != read_copy || b->file->read != read_copy)
        return a->file == b->file && a->offset == b->offset;
    return a->file->size == b->file->size && memcmp(a->file + 1, b->file + 1, a->file->size) == 0;
}

/* A short one is copied, as two tensors may not share bytes. */
bool onnx_add_array(Reader *r, const Value *value, Named named, const Constant *addend) {
    enum { SHORT = 1 << 15 };
    const Constant *c = value->constant;
    Tensor tensor;
    float shift = 0;
    if (!onnx_float_tensor(c, &tensor) || (addend && c->count > SHORT))
        return refuse(r, value->name, "has no place in the model");
    if (addend && !constant_floats(addend, 0, 1, &shift, r->error)) return false;
    if (c->count <= SHORT) {
        float *x = make_copy(r, c->count, &tensor);
        if (!x || !constant_floats(c, 0, c->count, x, r->error)) return false;
        for (size_t i = 0; i < c->count; i++) x[i] += shift;
    }
    if (!restore(r, c, named.part, &tensor)) return false;
    const Tensor *earlier = onnx_find(r, named.name);
    if (earlier)
        return hold_the_same(earlier, &tensor) || refuse(r, value->name, "has no place in the model");
    return onnx_add(r, tensor, 0, named, value, (Rotation){0});
}

bool onnx_read_factor(Reader *r, const Node *node) {
    Named named = name_of(r, node->name);
    const Constant *factor = node->in[1]->constant;
    Tensor tensor;
    return named.part != PART_FACTOR || !factor || !onnx_float_tensor(factor, &tensor) ||
           add_once(r, tensor, named, node->out);
}

/* Beside shapes and numbers, a graph may hold a constant of one level, as the weights of a norm that has
 * none, and a square mask, as the triangle of a chunked scan. */
bool onnx_pass_over(Reader *r, const Value *value, bool may_be_mask) {
    const Constant *c = value->constant;
    Format format;
    float level = NAN;
    if ((!value->uses && !r->graph.has_branches) || c->type == ONNX_I32 || c->type == ONNX_I64 ||
        c->type == ONNX_BOOL || c->count <= LONGEST_SHAPE)
        return true;
    bool is_mask = may_be_mask && c->rank >= 2 && c->dims[c->rank - 1] > 1 &&
                   c->dims[c->rank - 1] == c->dims[c->rank - 2];
    if (constant_format(c, &format) && !read_level(r, c, is_mask, &level)) return false;
    return !isnan(level) || refuse(r, value->name, "has no place in the model");
}

bool onnx_read_vector(Reader *r, const Value *value) {
    const Constant *c = value->constant;
    Named named = name_of(r, value->name);
    if (c->claimed || named.part == PART_ROPE_TABLE) return true;
    if (!named.part) return onnx_pass_over(r, value, false);
    Tensor tensor;
    bool is_bias = named.part == PART_QKV && c->rank == 1;
    if (part_is_table(named.part) || (part_is_projection(named.part) && !is_bias) ||
        named.part == PART_EXPERTS || !onnx_float_tensor(c, &tensor))
        return (!value->uses && !r->graph.has_branches) ||
               refuse(r, value->name, "has no place in the model");
    if (named.part == PART_ZEROS || (named.part == PART_EXPERT_BIAS && !r->dialect->experts_biased)) {
        float level = 0;
        return read_level(r, c, false, &level) && (level == 0 || refuse(r, value->name, "is not zero"));
    }
    return restore(r, c, named.part, &tensor) &&
           add_once(r, tensor, named, value->user ? value->user->out : value);
}
