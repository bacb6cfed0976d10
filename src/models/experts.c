/* The ways that checkpoints store a layer's routed experts. */
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/views.h"
#include "models/loader.h"

/* One of an expert's matrices. */
typedef struct ExpertPart {
    const char *gguf, *hf;
    uint32_t inputs, outputs;
    int fused_at; /* its place in a fused gate and up tensor, or -1 */
} ExpertPart;

typedef struct ExpertParts {
    ExpertPart gate, up, down;
} ExpertParts;

static ExpertParts parts_of(ExpertShape s) {
    return (ExpertParts){{"ffn_gate_exps", "gate_proj", s.outer, s.inner, 0},
                         {"ffn_up_exps", "up_proj", s.outer, s.inner, s.ungated ? -1 : 1},
                         {"ffn_down_exps", "down_proj", s.inner, s.outer, -1}};
}

static Matrix rows_of(Loader *loader, Matrix whole, uint32_t first, uint32_t outputs) {
    return linear_rows(loader, (Linear){whole}, first, outputs).matrix;
}

static bool is_transposed(Loader *loader, Weight weight, ExpertPart part, ExpertShape shape) {
    return shape.may_be_transposed && !loader->gguf &&
           claim_tensor(loader, weight, "")->dims[0] != part.inputs;
}

/* Every `step`th output from `first` on, of one expert in a stack of [outputs, inputs] matrices. */
static Matrix transposed_expert(Loader *loader, Matrix stack, uint32_t inputs, uint32_t expert,
                                uint32_t first, uint32_t step) {
    if (format_traits(stack.format)->block_weights > 1)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "the tensor %s is both quantised and transposed",
                     stack.name);
    Matrix own = rows_of(loader, stack, expert * inputs, inputs);
    return checked_view(loader, view_transposed(&loader->builder.program.arena, &own, first, step));
}

static const Matrix *load_part(Loader *loader, ExpertPart part, WeightRole role, ExpertShape shape) {
    const char *suffix = loader->gguf ? ".weight" : "";
    Name stacked_name, own_name;
    snprintf(stacked_name.text, sizeof stacked_name.text, "mlp.experts.%s", part.hf);
    Weight fused = {"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"};
    Weight stacked = {part.gguf, stacked_name.text, role};

    bool is_fused = part.fused_at >= 0 && has_vector(loader, fused);
    bool is_stack = is_fused || loader->gguf || has_vector(loader, stacked); /* or else a tensor per expert */
    uint32_t count = shape.count, first = is_fused ? part.fused_at * part.outputs : 0;
    uint32_t outputs = is_fused ? 2 * part.outputs : part.outputs;
    bool transposed = is_stack && is_transposed(loader, is_fused ? fused : stacked, part, shape);
    if (transposed) export_refuse(loader, "a folder's transposed experts");
    Matrix stack = {0};
    if (is_stack)
        stack = load_stack(loader, is_fused ? fused : stacked, is_fused ? "" : suffix,
                           transposed ? outputs : part.inputs, transposed ? part.inputs : outputs, count);
    Matrix *matrices = builder_alloc(&loader->builder, count, sizeof *matrices);
    for (uint32_t i = 0; i < count && !loader->builder.failed; i++) {
        if (transposed) {
            matrices[i] =
                rows_of(loader, transposed_expert(loader, stack, part.inputs, i, 0, 1), first, part.outputs);
        } else if (is_fused && loader->checkpoint->experts_alternate) {
            matrices[i] =
                linear_part(loader, (Linear){stack}, i * outputs + part.fused_at, part.outputs, 1, 2).matrix;
        } else if (is_stack) {
            matrices[i] = rows_of(loader, stack, i * outputs + first, part.outputs);
        } else {
            snprintf(own_name.text, sizeof own_name.text, "mlp.experts.%u.%s", i, part.hf);
            matrices[i] =
                load_stack(loader, (Weight){NULL, own_name.text}, ".weight", part.inputs, part.outputs, 1);
        }
    }
    if (is_stack && count > 1) encoding_load_scales(loader, matrices, count);
    export_tensor(loader, stacked, ".weight",
                  (ExportTensor){.dims = {part.inputs, part.outputs, count}, .matrices = matrices});
    return matrices;
}

ExpertBank load_experts(Loader *loader, ExpertShape shape) {
    ExpertParts parts = parts_of(shape);
    ExpertBank bank = {shape.count};
    if (!shape.ungated) bank.gate = load_part(loader, parts.gate, ROLE_ORDINARY, shape);
    bank.up = load_part(loader, parts.up, ROLE_ORDINARY, shape);
    bank.down = load_part(loader, parts.down, ROLE_SENSITIVE, shape);
    return bank;
}

static const Matrix *load_interleaved_part(Loader *loader, ExpertPart part, uint32_t count) {
    Builder *b = &loader->builder;
    bool fused = part.fused_at >= 0;
    uint32_t step = fused ? 2 : 1, first = fused ? (uint32_t)part.fused_at : 0, outputs = step * part.outputs;
    Weight weight = {NULL, fused ? "mlp.experts.gate_up_proj" : "mlp.experts.down_proj"};
    const Tensor *tensor = claim_tensor(loader, weight, "");
    bool packed = loader->checkpoint->experts_alternate ||
                  (tensor && !tensor->unsupported && format_traits(tensor->format)->block_weights > 1);
    Matrix stack =
        load_stack(loader, weight, "", packed ? part.inputs : outputs, packed ? outputs : part.inputs, count);
    Matrix *matrices = builder_alloc(b, count, sizeof *matrices);
    for (uint32_t i = 0; i < count && !b->failed; i++) {
        if (packed) {
            uint32_t run = fused ? 1 : outputs;
            matrices[i] =
                linear_part(loader, (Linear){stack}, i * outputs + first, part.outputs, run, run * step)
                    .matrix;
        } else {
            matrices[i] = transposed_expert(loader, stack, part.inputs, i, first, step);
        }
    }
    return matrices;
}

static const float *every_other(Loader *loader, const float *values, size_t first, size_t count) {
    float *taken = builder_alloc(&loader->builder, count, sizeof *taken);
    for (size_t i = 0; taken && i < count; i++) taken[i] = values[first + 2 * i];
    return taken;
}

ExpertBank load_interleaved_experts(Loader *loader, ExpertShape s) {
    ExpertParts parts = parts_of(s);
    ExpertBank bank = {s.count};
    if (loader->gguf) {
        bank = load_experts(loader, s);
        bank.gate_bias = load_vector(loader, (Weight){"ffn_gate_exps.bias"}, s.inner, s.count);
        bank.up_bias = load_vector(loader, (Weight){"ffn_up_exps.bias"}, s.inner, s.count);
    } else {
        export_refuse(loader, "a folder's interleaved experts");
        bank.gate = load_interleaved_part(loader, parts.gate, s.count);
        bank.up = load_interleaved_part(loader, parts.up, s.count);
        bank.down = load_interleaved_part(loader, parts.down, s.count);
        const float *both =
            load_vector(loader, (Weight){NULL, "mlp.experts.gate_up_proj_bias"}, 2 * s.inner, s.count);
        bank.gate_bias = every_other(loader, both, 0, (size_t)s.inner * s.count);
        bank.up_bias = every_other(loader, both, 1, (size_t)s.inner * s.count);
    }
    bank.down_bias =
        load_vector(loader, (Weight){"ffn_down_exps.bias", "mlp.experts.down_proj_bias"}, s.outer, s.count);
    return bank;
}
