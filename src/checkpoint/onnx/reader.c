/* An ONNX export, as the tensors of the folder that it was made from. Weir runs its own program on them, so
 * the graph is checked for whatever that would leave out: an unknown operator, a constant with no place, or a
 * step between two that should meet. A graph is either built by a script that names every weight, or traced.
 */
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/onnx/files.h"
#include "checkpoint/onnx/reading.h"
#include "checkpoint/readers.h"

#define PRODUCTS "Gather|GatherBlockQuantized|MatMul|MatMulNBits"

/* Beside the products and the experts, none of these can do much without a constant that is accounted for. */
static const char OPERATORS[] =
    NORMS "|LayerNormalization|SkipLayerNormalization|GatedRMSNorm|LpNormalization|"
          "GroupQueryAttention|MultiHeadAttention|PackedMultiHeadAttention|RotaryEmbedding|MRotaryEmbedding|"
          "CausalConvWithState|Conv|LinearAttention|LinearAttentionGate|GatedAdd|If|Loop|Scan|"
          "BiasGelu|Erf|FastGelu|Gelu|QuickGelu|Relu|Sigmoid|Softmax|Softplus|Tanh|"
          "Abs|Add|Clip|Cos|CumSum|Div|Exp|Floor|Log|Max|Min|Mod|Mul|Neg|Pow|Reciprocal|Sin|Sqrt|Sub|"
          "ReduceMax|ReduceMean|ReduceProd|ReduceSum|TopK|"
          "And|Equal|Greater|GreaterOrEqual|Less|LessOrEqual|NonZero|Not|Or|Where|"
          "Cast|Concat|Constant|ConstantOfShape|Expand|Flatten|GatherElements|Identity|Pad|Range|Reshape|"
          "ScatterElements|Shape|Size|Slice|Split|Squeeze|Tile|Transpose|Trilu|Unsqueeze";
/* A trace spells out attention, routing and scans. */
static const char TRACED_OPERATORS[] =
    PRODUCTS "|Gemm|Einsum|Attention|RMSNormalization|Swish|AveragePool|Resize|"
             "ArgMax|Ceil|IsInf|IsNaN|ReduceL2|ReduceMin|Round|Sign|Xor|"
             "Compress|EyeLike|GatherND|OneHot|ScatterND|"
             "ConcatFromSequence|SequenceAt|SequenceConstruct|SequenceEmpty|SequenceInsert|SequenceLength|"
             "SplitToSequence";

const Tensor *onnx_find(const Reader *r, const char *name) {
    for (size_t i = r->checkpoint->tensor_count; i-- > 0;)
        if (str_is(r->checkpoint->tensors[i].name, name)) return &r->checkpoint->tensors[i];
    return NULL;
}

bool onnx_float_tensor(const Constant *constant, Tensor *tensor) {
    *tensor = (Tensor){.file = constant->file, .offset = constant->offset};
    for (size_t i = 0; i < TENSOR_MAX_RANK; i++)
        tensor->dims[i] = i < constant->rank ? constant->dims[constant->rank - 1 - i] : 1;
    return constant_format(constant, &tensor->format);
}

static bool add_whole(Reader *r, Tensor tensor, const char *name, Rotation rotation) {
    Checkpoint *c = r->checkpoint;
    rotation.weight = tensor.name = (Str){arena_copy(&c->arena, name, strlen(name)), strlen(name)};
    if (!tensor.name.data || (rotation.block && !mem_grow(&c->rotations, &c->rotation_capacity,
                                                          c->rotation_count + 1, sizeof rotation)))
        return fail_memory(r->error);
    if (rotation.block) c->rotations[c->rotation_count++] = rotation;
    return checkpoint_add_tensor(c, &tensor, r->error);
}

/* The outputs of a fused projection's keys. Where layers differ, only the Split after it says. */
static bool count_keys(Reader *r, const Value *output, uint64_t *keys) {
    const Constant *sizes = node_is(output->user, "Split") ? output->user->in[1]->constant : NULL;
    if (r->dialect->is_gemma && sizes && sizes->file && sizes->type == ONNX_I64 && sizes->count == 3)
        return file_read(sizes->file, sizes->offset + sizeof *keys, keys, sizeof *keys, r->error);
    int64_t heads = MAX(json_int(json_get(r->text, "num_attention_heads"), 1), 1);
    uint64_t head =
        json_int(json_get(r->text, "head_dim"), json_int(json_get(r->text, "hidden_size"), 0) / heads);
    if (!size_mul(head, json_int(json_get(r->text, "num_key_value_heads"), heads), keys)) *keys = UINT64_MAX;
    return true;
}

bool onnx_add(Reader *r, Tensor tensor, int axis, Named named, const Value *output, Rotation rotation) {
    const char *mark = strchr(named.name, '?');
    if (!mark) return add_whole(r, tensor, named.name, rotation);
    static const char *const qkv[] = {"q", "k", "v"}, *const gate_up[] = {"gate", "up"};
    uint64_t outputs = tensor.dims[axis], count = named.part == PART_QKV ? 3 : 2, each = outputs / 2;
    if (named.part == PART_QKV && !count_keys(r, output, &each)) return false;
    if (each > outputs / count)
        return refuse(r, str_from(named.name), "is not of the size that config.json gives");
    for (size_t i = 0; i < count; i++) {
        char name[sizeof named.name + 8];
        snprintf(name, sizeof name, "%.*s%s%s", (int)(mark - named.name), named.name,
                 (count == 3 ? qkv : gate_up)[i], mark + 1);
        tensor.dims[axis] = i ? each : outputs - (count - 1) * each;
        if (!add_whole(r, tensor, name, rotation)) return false;
        tensor.offset += format_bytes(tensor.format, tensor.dims[0] * tensor.dims[1]);
    }
    return true;
}

static bool is_expected(Reader *r, const Node *node) {
    return node_is(node, OPERATORS) || refuse(r, node->op, "is an operator that Weir does not expect");
}

static bool read_node(Reader *r, const Node *node) {
    if (node_is(node, PRODUCTS)) return onnx_read_matrix(r, node);
    if (node_is(node, "MoE|QMoE")) return onnx_read_experts(r, node);
    return node_is(node, "Mul") ? onnx_read_factor(r, node) : is_expected(r, node);
}

static bool read_built(Reader *r) {
    Graph *graph = &r->graph;
    r->tracer = (Tracer){graph, &r->checkpoint->arena, ARENA_NEW(&graph->arena, bool, graph->node_count + 1)};
    bool ok = r->tracer.taken || fail_memory(r->error);
    r->plain_embedding = NULL;
    for (Value *value = graph->values; ok && value < graph->values + graph->value_count; value++)
        if (value->constant) value->constant->is_weight = name_of(r, value->name).part != PART_UNKNOWN;
    for (size_t i = 0; ok && i < graph->node_count; i++) ok = read_node(r, &graph->nodes[i]);
    ok = ok && hadamard_check_rest(&r->tracer, r->error);
    for (size_t i = 0; ok && i < graph->value_count; i++)
        ok = !graph->values[i].constant || onnx_read_vector(r, &graph->values[i]);
    return ok;
}

static bool read_traced(Reader *r) {
    const Graph *graph = &r->graph;
    for (const Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if ((!node_is(node, TRACED_OPERATORS) && !is_expected(r, node)) || !onnx_read_traced(r, node))
            return false;
    for (const Value *value = graph->values; value < graph->values + graph->value_count; value++)
        if (value->constant && !value->constant->claimed && !onnx_pass_over(r, value, false)) return false;
    return true;
}

/* Only a script gives a layer's matrices the names that names.c has. A trace may give the embedding its name,
 * so that counts only after a built decoder. */
static bool is_built(const Reader *r) {
    for (const Value *value = r->graph.values; value < r->graph.values + r->graph.value_count; value++) {
        Part part = value->constant ? name_of(r, value->name).part : PART_UNKNOWN;
        if (part_is_projection(part) ? part != PART_HEAD : part == PART_EMBEDDING && r->is_built) return true;
    }
    return false;
}

static bool refuse_family(const Reader *r) {
    error_set(r->error, ERROR_UNSUPPORTED, "Weir cannot read this layout of a \"%.*s\" model's ONNX export",
              STR_ARG(json_str(json_get(r->text, "model_type"))));
    return fail_remedy(r->error, ONNX_REMEDY);
}

static bool read_graph(Reader *r, const char *path) {

    bool ok = graph_read(r->checkpoint, path, &r->graph, r->error);
    r->is_built = ok && is_built(r);
    ok = ok && (!r->is_built ? read_traced(r) : r->dialect ? read_built(r) : refuse_family(r));
    graph_free(&r->graph);
    return ok;
}

/* Reads the graph called `start` and `end` in the folder of `path`. */
static bool read_beside(Reader *r, const char *path, const char *start, const char *end) {
    const char *slash = strrchr(path, '/');
    Buffer other = {0};
    buffer_printf(&other, "%.*s%s%s", slash ? (int)(slash + 1 - path) : 0, path, start, end);
    bool ok = other.failed ? fail_memory(r->error) : read_graph(r, other.data);
    buffer_free(&other);
    return ok;
}

/* Text does not depend on it, so the refusal of an unknown one waits for the first image. */
static bool read_tower(Reader *r, const char *path) {
    Checkpoint *c = r->checkpoint;
    size_t files = c->file_count, tensors = c->tensor_count;
    r->in_tower = true;
    if (!(r->anchors = tower_anchors(c->settings))) return true;

    for (size_t i = 0; onnx_tower_file(i) && c->file_count == files; i++) {
        if (read_beside(r, path, onnx_tower_file(i), "")) return true;
        if (r->error->code == ERROR_NOT_FOUND && c->file_count == files) continue;
        if (r->error->code != ERROR_UNSUPPORTED) return false;
        c->tensor_count = tensors;
        if (!(c->tower_refusal = ARENA_NEW(&c->arena, Error, 1))) return fail_memory(r->error);
        *c->tower_refusal = *r->error;
    }
    *r->error = (Error){0};
    return true;
}

bool onnx_read(Checkpoint *checkpoint, const char *path, Error *error) {
    const Json *settings = checkpoint->settings, *text = json_get(settings, "text_config");
    Reader r = {checkpoint, text ? text : settings, onnx_dialect(settings), text_anchors(settings),
                .error = error};
    checkpoint->is_onnx = true;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return read_graph(&r, path) &&
           (!str_starts(str_from(name), STR(ONNX_DECODER)) ||
            read_beside(&r, path, ONNX_EMBEDDING, name + strlen(ONNX_DECODER))) &&
           read_tower(&r, path);
}
