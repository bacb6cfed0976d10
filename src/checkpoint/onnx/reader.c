/* An ONNX export, as the tensors of the folder that it was made from. Weir runs its own program on them, so
 * the graph is checked for whatever that would leave out: an unknown operator, a constant with no place, or a
 * step between two that should meet. */
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/onnx/files.h"
#include "checkpoint/onnx/hadamard.h"
#include "checkpoint/onnx/names.h"
#include "checkpoint/onnx/recoded.h"
#include "checkpoint/readers.h"
#include "checkpoint/views.h"

static const char OPERATORS[] =
    NORMS "|Add|Cast|CausalConvWithState|Concat|Constant|Conv|Expand|GatedRMSNorm|Gather|"
          "GatherBlockQuantized|GroupQueryAttention|"
          "Identity|LinearAttention|LinearAttentionGate|LpNormalization|MatMul|MatMulNBits|MRotaryEmbedding|"
          "Mul|Range|ReduceSum|Reshape|"
          "RotaryEmbedding|Shape|Sigmoid|Slice|Softplus|Split|Squeeze|Sub|Transpose|Unsqueeze";
static const char *const MODEL_TYPES[] = {"llama", "qwen2", "qwen3", "qwen3_5", "qwen3_5_text", "lfm2"};

typedef struct Reader {
    Checkpoint *checkpoint;
    const Json *text; /* the text model's settings */
    bool is_lfm2, norms_lack_one, tied;
    const Constant *plain_embedding; /* if it is not rotated */
    Graph graph;
    Tracer tracer;
    Error *error;
} Reader;

static bool refuse(const Reader *r, Str where, const char *what) {
    return graph_refuse(&r->graph, where, what, r->error);
}

static bool add_one(Reader *r, Tensor tensor, const char *name, Rotation rotation) {
    Checkpoint *c = r->checkpoint;
    rotation.weight = tensor.name = (Str){arena_copy(&c->arena, name, strlen(name)), strlen(name)};
    if (!tensor.name.data || (rotation.block && !mem_grow(&c->rotations, &c->rotation_capacity,
                                                          c->rotation_count + 1, sizeof rotation)))
        return fail_memory(r->error);
    if (rotation.block) c->rotations[c->rotation_count++] = rotation;
    return checkpoint_add_tensor(c, &tensor, r->error);
}

/* `axis` counts the outputs. */
static bool add(Reader *r, Tensor tensor, int axis, Named named, Rotation rotation) {
    char *letter = strchr(named.name, '?');
    if (!letter) return add_one(r, tensor, named.name, rotation);
    int64_t heads = MAX(json_int(json_get(r->text, "num_attention_heads"), 1), 1);
    uint64_t head =
        json_int(json_get(r->text, "head_dim"), json_int(json_get(r->text, "hidden_size"), 0) / heads);
    uint64_t keys, outputs = tensor.dims[axis];
    if (!size_mul(head, json_int(json_get(r->text, "num_key_value_heads"), heads), &keys) ||
        keys > outputs / 3)
        return refuse(r, str_from(named.name), "is not of the size that config.json gives");
    for (const char *next = "qkv"; *next; next++) {
        tensor.dims[axis] = (*letter = *next) == 'q' ? outputs - 2 * keys : keys;
        if (!add_one(r, tensor, named.name, rotation)) return false;
        tensor.offset += format_bytes(tensor.format, tensor.dims[0] * tensor.dims[1]);
    }
    return true;
}

static bool float_tensor(const Constant *constant, Tensor *tensor) {
    *tensor = (Tensor){.file = constant->file, .offset = constant->offset};
    for (size_t i = 0; i < TENSOR_MAX_RANK; i++)
        tensor->dims[i] = i < constant->rank ? constant->dims[constant->rank - 1 - i] : 1;
    return constant_format(constant, &tensor->format);
}

static bool float_matrix(Reader *r, const Value *weights, bool transposed, Tensor *tensor) {
    if (!float_tensor(weights->constant, tensor) || weights->constant->rank != 2)
        return refuse(r, weights->name, "is not a matrix of floats");
    if (!transposed) return true;
    uint32_t inputs = (uint32_t)tensor->dims[0], outputs = (uint32_t)tensor->dims[1];
    Matrix stored = {
        tensor->file->name, tensor->file, tensor->offset, tensor->format, inputs, outputs, outputs, outputs};
    Matrix view = view_transposed(&r->checkpoint->arena, &stored, 0, 1);
    *tensor = (Tensor){.format = view.format, .dims = {outputs, inputs, 1, 1, 1}, .file = view.file};
    return view.file || fail_memory(r->error);
}

/* Whether a projection's input, once any rotation is taken off, comes from where Weir's own program takes it.
 */
static bool is_usual_source(const Value *value, Part part) {
    const Node *node = value->maker;
    if ((part == PART_HEAD && node_is(node, "Slice")) ||
        (part == PART_CONV_OUT && node_is(node, "Transpose")))
        node = node->in[0]->maker;
    return node_is(node, NORMS "|GatedRMSNorm|GroupQueryAttention|Mul");
}

static bool read_matrix(Reader *r, const Node *node) {
    bool gathers = node_is(node, "Gather|GatherBlockQuantized"), floats = node_is(node, "Gather|MatMul"),
         transposed = !gathers;
    const Value *weights = node->in[!gathers], *input = node->in[0];
    for (; node_is(weights->maker, floats ? "Cast|Identity|Transpose" : "Identity|Reshape");
         weights = weights->maker->in[0])
        transposed ^= node_is(weights->maker, "Transpose");
    if (!weights->constant)
        return node_is(node, "Gather") || refuse(r, node->name, "has no constant weights");
    Named named = onnx_name(weights->name, r->is_lfm2);
    if (named.part == PART_EMBEDDING || named.part == PART_HEAD)
        named =
            onnx_name(gathers ? STR("model.embed_tokens.weight") : STR("lm_head.MatMul.weight"), r->is_lfm2);
    else if (gathers || (named.part != PART_MATRIX && named.part != PART_CONV_OUT))
        return true; /* It is part of a rotation, or read_vector refuses it. */

    Tensor tensor = {0};
    Rotation rotation = {0};
    weights->constant->claimed = true;
    if (!(floats
              ? float_matrix(r, weights, transposed, &tensor)
              : recoded_open(&r->graph, node, weights->constant, &r->checkpoint->arena, &tensor, r->error)) ||
        !(gathers ? hadamard_after(&r->tracer, node->out, tensor.dims[0], &rotation, r->error)
                  : hadamard_before(&r->tracer, &input, tensor.dims[0], &rotation, r->error)))
        return false;
    if (!gathers && !is_usual_source(input, named.part))
        return refuse(r, node->name, "takes its input from an unknown step");
    if (gathers && !rotation.block) r->plain_embedding = weights->constant;
    if (named.part == PART_HEAD && r->tied && !rotation.block && weights->constant == r->plain_embedding)
        return true;
    return add(r, tensor, 1, named, rotation);
}

static bool read_copy(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    (void)error;
    memcpy(out, (const char *)(file + 1) + offset, size);
    return true;
}

/* Points the tensor at a copy of the values as a folder would store them. */
static bool restore(Reader *r, const Value *value, Part part, Tensor *tensor) {
    size_t count = value->constant->count;
    File *copy = value->constant->count <= 1 << 20
                     ? arena_alloc(&r->checkpoint->arena, 1, sizeof *copy + count * sizeof(float))
                     : NULL;
    if (!copy) return fail_memory(r->error);
    float *x = (float *)(copy + 1);
    if (!constant_floats(value->constant, 0, count, x, r->error)) return false;
    for (size_t i = 0; i < count; i++) {
        if (part == PART_ZEROS && x[i] != 0) return refuse(r, value->name, "is not zero");
        x[i] = part == PART_DECAY ? logf(-x[i]) : x[i] - 1;
    }
    *copy = (File){tensor->file->name, count * sizeof(float), read_copy};
    tensor->file = copy, tensor->offset = 0, tensor->format = FORMAT_F32;
    return true;
}

/* Any constant that is no matrix and no part of a rotation. */
static bool read_vector(Reader *r, const Value *value) {
    const Constant *c = value->constant;
    Named named = onnx_name(value->name, r->is_lfm2);
    bool shapes = c->type == ONNX_I32 || c->type == ONNX_I64 || c->type == ONNX_BOOL;
    if (c->claimed || !value->uses || named.part == PART_ROPE_TABLE ||
        (!named.part && (shapes || c->count <= 1)))
        return true;
    const Node *user = value->user;
    while (node_is(user, "Cast")) user = user->out->user;
    Tensor tensor;
    if (!named.readers || !node_is(user, named.readers) || !float_tensor(c, &tensor))
        return refuse(r, value->name, "has no place in the model");
    bool restored = named.part == PART_NORM ? r->norms_lack_one : named.part != PART_VECTOR;
    return (!restored || restore(r, value, named.part, &tensor)) &&
           (named.part == PART_ZEROS || add(r, tensor, 0, named, (Rotation){0}));
}

static bool read_graph(Reader *r, const char *path) {
    Graph *graph = &r->graph;
    bool ok = graph_read(r->checkpoint, path, graph, r->error);
    r->tracer = (Tracer){graph, &r->checkpoint->arena, ARENA_NEW(&graph->arena, bool, graph->node_count + 1)};
    ok = ok && (r->tracer.taken || fail_memory(r->error));
    r->plain_embedding = NULL;
    for (size_t i = 0; ok && i < graph->node_count; i++) {
        const Node *node = &graph->nodes[i];
        if (!node_is(node, OPERATORS))
            ok = refuse(r, node->op, "is an operator that Weir does not expect");
        else if (node_is(node, "Gather|GatherBlockQuantized|MatMul|MatMulNBits"))
            ok = read_matrix(r, node);
    }
    ok = ok && hadamard_check_rest(&r->tracer, r->error);
    for (size_t i = 0; ok && i < graph->value_count; i++)
        ok = !graph->values[i].constant || read_vector(r, &graph->values[i]);
    graph_free(graph);
    return ok;
}

bool onnx_read(Checkpoint *checkpoint, const char *path, Error *error) {
    const Json *settings = checkpoint->settings, *text = json_get(settings, "text_config");
    Reader r = {checkpoint, text ? text : settings, .error = error};
    Str type = json_str(json_get(r.text, "model_type"));
    bool known = false;
    for (size_t i = 0; i < COUNT_OF(MODEL_TYPES); i++) known |= str_is(type, MODEL_TYPES[i]);
    if (!known) {
        error_set(error, ERROR_UNSUPPORTED, "Weir cannot read ONNX exports of \"%.*s\" models",
                  STR_ARG(type));
        return fail_remedy(error, "Use the model's GGUF file or its safetensors folder.");
    }
    r.is_lfm2 = str_is(type, "lfm2");
    r.norms_lack_one = str_starts(type, STR("qwen3_5"));
    r.tied = json_bool(json_get(settings, "tie_word_embeddings"), false);
    checkpoint->is_onnx = true;

    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (!read_graph(&r, path)) return false;
    if (!str_starts(str_from(name), str_from(ONNX_DECODER))) return true;
    Buffer other = {0};
    buffer_printf(&other, "%.*s%s%s", (int)(name - path), path, ONNX_EMBEDDING, name + strlen(ONNX_DECODER));
    bool ok = other.failed ? fail_memory(error) : read_graph(&r, other.data);
    buffer_free(&other);
    return ok;
}
