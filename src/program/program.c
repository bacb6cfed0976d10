#include "program/program.h"

#include <math.h>

void program_free(Program *program) {
    mem_free(program->ops);
    mem_free(program->values);
    mem_free(program->states);
    mem_free(program->banks);
    arena_free(&program->arena);
    *program = (Program){0};
}

const char *op_name(OpKind kind) {
    static const char *const names[OP_KIND_COUNT] = {
        [OP_EMBED] = "embed",
        [OP_NORM] = "norm",
        [OP_CANVAS] = "diffusion canvases",
        [OP_NGRAMS] = "n-gram rows",
        [OP_POSITION] = "positions as values",
        [OP_MIX] = "mixing of streams",
        [OP_SINKHORN] = "Sinkhorn balancing",
        [OP_LIKENESS] = "likeness",
        [OP_POOL] = "pool",
        [OP_KEEP] = "listed cache",
        [OP_INDEX] = "indexer",
        [OP_SPARSE] = "sparse attention",
        [OP_PROJECT] = "project",
        [OP_ADD] = "add",
        [OP_GATE] = "gate",
        [OP_ROPE] = "rope",
        [OP_ATTENTION] = "attention",
        [OP_CONV] = "conv",
        [OP_BLEND] = "blend",
        [OP_DELTA] = "delta",
        [OP_ROUTE] = "route",
        [OP_EXPERTS] = "experts",
        [OP_SUM] = "sums across ranks",
        [OP_SELECT] = "select",
        [OP_TOP] = "top",
        [OP_SLICE] = "slice",
        [OP_JOIN] = "join",
        [OP_MAMBA] = "Mamba-2",
        [OP_INPUT] = "input",
        [OP_LOOKUP] = "position lookup",
        [OP_SCALE] = "scale",
        [OP_CLAMP] = "clamp",
        [OP_RELATIVE] = "relative attention",
        [OP_HADAMARD] = "Hadamard rotation",
        [OP_ACTIVATE] = "activate",
        [OP_BIDIRECTIONAL] = "bidirectional attention",
    };
    return names[kind];
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

double activation_of(Activation activation, double x) {
    switch (activation) {
    case ACTIVATION_SILU: return x * sigmoid(x);
    case ACTIVATION_SIGMOID: return sigmoid(x);
    case ACTIVATION_GELU: return x * (1 + erf(x * M_SQRT1_2)) / 2;
    case ACTIVATION_GELU_TANH: return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2;
    case ACTIVATION_GELU_SIGMOID: return x * sigmoid(1.702 * x);
    case ACTIVATION_RELU_SQUARED: return x < 0 ? 0 : x * x;
    case ACTIVATION_TANH: return tanh(x);
    default: return x;
    }
}

float attention_scale(const AttentionOp *op, uint32_t index) {
    uint32_t periods = op->period ? index / op->period : 0;
    return periods ? op->scale * (1 + op->growth * log1pf((float)periods)) : op->scale;
}

uint32_t recurrent_state_of(const Op *op) {
    switch (op->kind) {
    case OP_CONV: return op->conv.state;
    case OP_DELTA: return op->delta.state;
    case OP_MAMBA: return op->mamba.state;
    default: return op->pool.state;
    }
}

uint32_t expert_parts(const ExpertBank *bank, uint32_t expert, const Matrix *parts[MOST_EXPERT_PARTS]) {
    uint32_t count = 0;
    if (bank->gate) parts[count++] = &bank->gate[expert];
    parts[count++] = &bank->up[expert];
    parts[count++] = &bank->down[expert];
    return count;
}

uint64_t expert_size(const ExpertBank *bank, uint64_t (*size)(const Matrix *matrix)) {
    return (bank->gate ? size(bank->gate) : 0) + size(bank->up) + size(bank->down);
}

const Op *projection_twin(const Program *program, const Op *op) {
    const Matrix *own = &op->project.matrix;
    for (const Op *twin = op;
         op_drafts(program, op) && twin-- > program->ops && twin->layer + 1 >= op->layer;) {
        const Matrix *m = &twin->project.matrix;
        if (twin->kind == OP_PROJECT && !op_drafts(program, twin) && !twin->project.parts &&
            m->file == own->file && m->offset == own->offset && m->inputs == own->inputs &&
            m->run == m->stride && own->run == own->stride && m->outputs >= own->outputs)
            return twin;
    }
    return NULL;
}

static bool is_projected(const Program *program, const Matrix *matrix) {
    for (uint32_t i = 0; i < program->op_count; i++)
        if (program->ops[i].kind == OP_PROJECT && matrix_same(&program->ops[i].project.matrix, matrix))
            return true;
    return false;
}

ProgramSizes program_sizes(const Program *program) {
    ProgramSizes sizes = {0};
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        bool drafts = op_drafts(program, op);
        if (op->kind == OP_PROJECT && !projection_twin(program, op))
            *(drafts ? &sizes.draft_bytes : &sizes.dense_bytes) += matrix_bytes(&op->project.matrix);
        if (op->kind == OP_EMBED && !op->embed.part && !drafts && !is_projected(program, &op->embed.table))
            sizes.table_bytes += matrix_bytes(&op->embed.table);
        if (op->kind == OP_LOOKUP) sizes.table_bytes += matrix_bytes(&op->lookup.table);
        if (op->kind == OP_NGRAMS) sizes.ngram_bytes += matrix_bytes(&op->ngrams.table);
        if (op->kind == OP_EXPERTS) {
            const ExpertBank *bank = &program->banks[op->experts.bank];
            uint64_t one = expert_size(bank, matrix_bytes);
            sizes.expert_bytes += one * bank->count;
            if (!drafts) sizes.routed_bytes += one * value_width(program, op->in[1]);
        }
    }
    sizes.table_bytes += sizes.ngram_bytes;
    for (uint32_t i = 0; i < program->state_count; i++) {
        const State *state = &program->states[i];
        sizes.recurrent_floats += state->floats;
    }
    return sizes;
}

bool program_reads_words(const Program *program) {
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++)
        if (op->kind == OP_NGRAMS || (op->kind == OP_ROUTE && route_reads_words(&op->route))) return true;
    return false;
}

const Op *program_top(const Program *program) {
    for (const Op *op = program->ops + program->op_count; op-- > program->ops;)
        if (op->kind == OP_TOP && op->layer < program->layers) return op;
    return NULL;
}

bool program_has_op(const Program *program, OpKind kind) {
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++)
        if (op->kind == kind) return true;
    return false;
}
