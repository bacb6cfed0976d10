#include "program/channels.h"

#include "base/size.h"
#include "checkpoint/views.h"

/* Whether the value comes, channel by channel, from projections that nothing else reads. */
static bool trace(const Program *program, ValueId value, uint32_t block, uint32_t *blocks) {
    const Op *op = value_producer(program, value);
    blocks[value] = block;
    if (!value_is_private(program, value)) return false;
    if (op->kind == OP_PROJECT) return !op->project.parts;
    return (op->kind == OP_GATE || op->kind == OP_ACTIVATE || op->kind == OP_CLAMP) &&
           trace(program, op->in[0], block, blocks) &&
           (!op->in[1] || trace(program, op->in[1], block, blocks));
}

/* The matrix that reads the op's channels, or NULL if they do not go straight to one. */
static const Matrix *reader_of(const Program *program, const Op *op) {
    if (op->kind == OP_EXPERTS) return program->banks[op->experts.bank].down;
    for (const Op *next = op; next < program->ops + program->op_count; next++)
        if (next->kind == OP_PROJECT && next->in[0] == op->out && !next->project.parts)
            return &next->project.matrix;
    return NULL;
}

static uint32_t block_of(const Matrix *matrix) {
    return format_traits(matrix->format)->block_weights;
}

bool channels_find(const Program *program, uint32_t parts, uint32_t *blocks, Error *error) {
    const Matrix *narrowest = NULL;
    uint32_t most = UINT32_MAX;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (!op_has_channels(program, op)) continue;
        const Matrix *down = reader_of(program, op);
        if (!down || matrix_row_bytes(down) > WIDEST_COLUMN_SOURCE ||
            (op->kind != OP_EXPERTS && !trace(program, op->out, block_of(down), blocks))) {
            error_set(error, ERROR_UNSUPPORTED, "the channels of layer %u cannot be taken apart", op->layer);
            return fail_remedy(error, "Use --layer-split.");
        }
        if (down->inputs / block_of(down) < most) narrowest = down, most = down->inputs / block_of(down);
    }
    if (!narrowest || parts <= most) return true;
    error_set(error, ERROR_UNSUPPORTED, "%s has %u channels in %s blocks of %u, which %u ranks cannot share",
              narrowest->name, narrowest->inputs, format_traits(narrowest->format)->name, block_of(narrowest),
              parts);
    if (most < 2) return fail_remedy(error, "No value of --tp works for this file. Use --layer-split.");
    return fail_remedy(error, "Any --tp up to %u works for this file.", most);
}

static Matrix checked(Builder *builder, Matrix view) {
    if (!view.file) builder_fail(builder, ERROR_OUT_OF_MEMORY, "out of memory");
    return view;
}

ProjectOp channels_written(Builder *builder, ProjectOp op, Portion portion) {
    uint32_t count = portion_size(portion, op.matrix.outputs),
             first = portion_start(portion, op.matrix.outputs);
    Matrix rows = view_rows(&builder->program.arena, &op.matrix, first, count);
    return (ProjectOp){checked(builder, rows), op.bias ? op.bias + first : NULL};
}

ProjectOp channels_read(Builder *builder, ProjectOp op, Portion portion) {
    uint32_t count = portion_size(portion, op.matrix.inputs),
             first = portion_start(portion, op.matrix.inputs);
    Matrix columns = view_columns(&builder->program.arena, &op.matrix, first, count);
    return (ProjectOp){checked(builder, columns), portion.index ? NULL : op.bias};
}

static void divide_experts(Builder *builder, uint32_t count, const Matrix **matrices, const float **biases,
                           ProjectOp (*divide)(Builder *, ProjectOp, Portion), Portion portion) {
    const Matrix *whole = *matrices;
    if (!whole) return;
    Matrix *parts = builder_alloc(builder, count, sizeof *parts);
    float *bias = *biases ? builder_alloc(builder, (size_t)count * whole->outputs, sizeof *bias) : NULL;
    for (size_t i = 0; !builder->failed && i < count; i++) {
        ProjectOp op =
            divide(builder, (ProjectOp){whole[i], bias ? *biases + i * whole->outputs : NULL}, portion);
        parts[i] = op.matrix;
        if (bias && op.bias) memcpy(bias + i * op.matrix.outputs, op.bias, op.matrix.outputs * sizeof *bias);
    }
    *matrices = parts;
    *biases = bias;
}

ExpertBank channels_of_bank(Builder *builder, ExpertBank bank, Portion portion) {
    portion.block = block_of(bank.down);
    divide_experts(builder, bank.count, &bank.gate, &bank.gate_bias, channels_written, portion);
    divide_experts(builder, bank.count, &bank.up, &bank.up_bias, channels_written, portion);
    divide_experts(builder, bank.count, &bank.down, &bank.down_bias, channels_read, portion);
    return bank;
}
