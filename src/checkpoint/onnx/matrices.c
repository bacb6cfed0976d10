/* An export's projections, tables and experts, with the rotations around them. */
#include <math.h>
#include <stdio.h>

#include "checkpoint/onnx/reading.h"
#include "checkpoint/onnx/recoded.h"
#include "checkpoint/views.h"

static bool float_matrix(Reader *r, const Value *weights, bool transposed, Tensor *tensor) {
    if (!onnx_float_tensor(weights->constant, tensor) || weights->constant->rank != 2)
        return refuse(r, weights->name, "is not a matrix of floats");
    if (!transposed) return true;
    uint32_t inputs = (uint32_t)tensor->dims[0], outputs = (uint32_t)tensor->dims[1];
    Matrix stored = {
        tensor->file->name, tensor->file, tensor->offset, tensor->format, inputs, outputs, outputs, outputs};
    Matrix view = view_transposed(&r->checkpoint->arena, &stored, 0, 1);
    *tensor = (Tensor){.format = view.format, .dims = {outputs, inputs, 1, 1, 1}, .file = view.file};
    return view.file || fail_memory(r->error);
}

static bool packed_matrix(Reader *r, const Node *node, Constant *codes, Tensor *tensor) {
    bool gathers = node_is(node, "GatherBlockQuantized");
    Packed packed = {node,
                     codes,
                     2,
                     3,
                     node_integer(node, "bits", 4),
                     gathers ? codes->dims[0] : node_integer(node, "N", 0)};
    if (!recoded_open(&r->graph, &packed, &r->checkpoint->arena, tensor, r->error)) return false;
    bool plain = gathers ? !node_integer(node, "gather_axis", 0) && node_integer(node, "quantize_axis", 1)
                         : node_integer(node, "K", 0) == tensor->dims[0] && !node->input_names[4].size &&
                               !node_integer(node, "weight_prepacked", 0);
    return plain || refuse(r, node->name, "does not have rows of whole blocks");
}

bool onnx_matrix(Reader *r, const Node *node, const Value *weights, bool transposed, Tensor *tensor) {
    weights->constant->claimed = true;
    return node_is(node, "MatMulNBits|GatherBlockQuantized")
               ? packed_matrix(r, node, weights->constant, tensor)
               : float_matrix(r, weights, transposed, tensor);
}

/* Finds the rotation of a product's input. What was rotated must come from where Weir's own program takes it.
 */
static bool trace_input(Reader *r, const Node *node, Part part, uint64_t width, Rotation *rotation) {
    const Value *input = node->in[0];
    if (!hadamard_before(&r->tracer, &input, width, rotation, r->error)) return false;
    const Node *source = input->maker;
    if ((part == PART_HEAD && node_is(source, "Slice")) ||
        (part == PART_CONV_OUT && node_is(source, "Transpose")))
        source = source->in[0]->maker;
    while (node_is(source, "Cast")) source = source->in[0]->maker;
    return node_is(source, NORMS "|GatedRMSNorm|GroupQueryAttention|MultiHeadAttention|Mul") ||
           refuse(r, node->name, "takes its input from an unknown step");
}

/* What the family multiplies a row of this table by. */
static double table_factor(const Reader *r, Part part) {
    if (!r->dialect->is_gemma) return json_number(json_get(r->text, "embedding_multiplier"), 1);
    const char *width = part == PART_EMBEDDING ? "hidden_size" : "hidden_size_per_layer_input";
    return sqrt(json_number(json_get(r->text, width), 1));
}

static bool trace_table(Reader *r, const Node *node, Part part, uint64_t width, Rotation *rotation) {
    if (part == PART_PLACES) return true;
    return hadamard_after(&r->tracer, node->out, width, table_factor(r, part), rotation, r->error) &&
           (part == PART_EMBEDDING || !rotation->block || refuse(r, node->name, "is rotated"));
}

bool onnx_read_matrix(Reader *r, const Node *node) {
    bool gathers = node_is(node, "Gather|GatherBlockQuantized"), floats = node_is(node, "Gather|MatMul"),
         transposed = !gathers;
    const Value *weights = node->in[!gathers];
    for (; node_is(weights->maker, floats ? "Cast|Identity|Transpose" : "Identity|Reshape");
         weights = weights->maker->in[0])
        transposed ^= node_is(weights->maker, "Transpose");
    if (!weights->constant) return floats || refuse(r, node->name, "has no constant weights");
    Named named = name_of(r, weights->name);
    if (named.part == PART_EMBEDDING || named.part == PART_HEAD) /* A tied one has either name. */
        named = name_of(r, gathers ? STR("embed_tokens.weight") : STR("lm_head.weight"));
    if (gathers ? !part_is_table(named.part) : !part_is_projection(named.part))
        return true; /* It is part of a rotation, or is refused among the vectors. */

    Tensor tensor = {0};
    Rotation rotation = {0};
    if (!onnx_matrix(r, node, weights, transposed, &tensor)) return false;
    if (gathers ? !trace_table(r, node, named.part, tensor.dims[0], &rotation)
                : named.part != PART_UNTRACED && !trace_input(r, node, named.part, tensor.dims[0], &rotation))
        return false;
    if (named.part == PART_EMBEDDING && !rotation.block) r->plain_embedding = weights->constant;
    if (named.part == PART_HEAD && !rotation.block && weights->constant == r->plain_embedding &&
        json_bool(json_get(r->checkpoint->settings, "tie_word_embeddings"), false))
        return true;
    return onnx_add(r, tensor, 1, named, node->out, rotation);
}

/* The first of a node's two stacks of [expert, output, input], or the second. */
static bool read_stack(Reader *r, const Node *node, size_t which, Named *named, Tensor *tensor) {
    enum { FIRST_WEIGHTS = 2, FIRST_ZEROS = 11 };
    bool floats = node_is(node, "MoE");
    size_t place = FIRST_WEIGHTS + which * (floats ? 2 : 3);
    Constant *weights = node->in[place]->constant;
    *named = name_of(r, node->in[place]->name);
    if (named->part != PART_EXPERTS || !weights || weights->rank != 3)
        return refuse(r, node->name, "has no stack of experts");
    weights->claimed = true;
    if (floats) return onnx_float_tensor(weights, tensor) || refuse(r, node->name, "has no floats");
    /* Weights that were arranged for CUDA's kernel have their two sides swapped. */
    const Constant *scales = node->in[place + 1]->constant;
    if (!scales || scales->rank != 3 || scales->dims[1] != weights->dims[1] ||
        node_integer(node, "weights_prepacked", 0) == 1)
        return refuse(r, node->name, "does not have rows of whole blocks");
    Packed packed = {node,
                     weights,
                     place + 1,
                     FIRST_ZEROS + which,
                     node_integer(node, "expert_weight_bits", 4),
                     weights->dims[0] * weights->dims[1]};
    if (!recoded_open(&r->graph, &packed, &r->checkpoint->arena, tensor, r->error)) return false;
    tensor->dims[1] = weights->dims[1], tensor->dims[2] = weights->dims[0];
    return true;
}

bool onnx_read_experts(Reader *r, const Node *node) {
    enum { INTERLEAVED = 1 };
    if (node_integer(node, "swiglu_fusion", 0) != INTERLEAVED)
        return refuse(r, node->name, "does not interleave its gate and up rows");
    r->checkpoint->experts_alternate = true;
    Named named = {0};
    Tensor tensor = {0};
    for (size_t i = 0; i < 2; i++) {
        Rotation rotation = {0};
        if (!read_stack(r, node, i, &named, &tensor) ||
            (i == 0 && !trace_input(r, node, PART_EXPERTS, tensor.dims[0], &rotation)))
            return false;
        if (rotation.block) return refuse(r, node->name, "has a rotated input");
        if (!onnx_add(r, tensor, 1, named, node->out, rotation)) return false;
    }
    /* The exporter has put each expert's scale into its weights. */
    snprintf(named.name, sizeof named.name, "model.layers.%u.router.per_expert_scale", named.layer);
    return !r->dialect->is_gemma || onnx_add_ones(r, named.name, tensor.dims[2]);
}
