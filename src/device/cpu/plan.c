#include "device/cpu/plan.h"

#include "program/layout.h"
#include "program/sources.h"

enum { BUFFER_ALIGNMENT = 64 };

/* Each value has a buffer of each form. */
typedef enum Form { FORM_FLOATS, FORM_GROUPS, FORM_COUNT } Form;

typedef struct Compiler {
    const Program *program;
    Plan *plan;
    Instruction *next;
    bool (*wanted)[FORM_COUNT]; /* by value */
    Lifetime (*buffers)[FORM_COUNT];
} Compiler;

static Form form_for(const Matrix *matrix) {
    return format_is_quantised(matrix->format) ? FORM_GROUPS : FORM_FLOATS;
}

static void find_wanted_forms(Compiler *c) {
    const Program *program = c->program;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        c->wanted[op->out][FORM_FLOATS] = program->values[op->out].tapped;
        if (op->kind == OP_PROJECT) {
            c->wanted[op->in[0]][form_for(&op->project.matrix)] = true;
        } else if (op->kind == OP_EXPERTS) {
            const ExpertBank *bank = &program->banks[op->experts.bank];
            if (bank->gate) c->wanted[op->in[0]][form_for(bank->gate)] = true;
            c->wanted[op->in[0]][form_for(bank->up)] = true;
        } else {
            for (int i = 0; i < OP_MAX_INPUTS; i++) c->wanted[op->in[i]][FORM_FLOATS] = true;
        }
    }
}

/* Whether `op` starts a gated projection, such as the first three ops of a SwiGLU. */
static bool starts_gated(const Program *program, const Op *op) {
    if (op + 3 > program->ops + program->op_count || op[0].kind != OP_PROJECT || op[1].kind != OP_PROJECT ||
        op[2].kind != OP_GATE || op[0].in[0] != op[1].in[0] || op[0].layer != op[2].layer ||
        op[0].project.parts || op[1].project.parts)
        return false;
    ValueId a = op[0].out, b = op[1].out;
    const ValueId *in = op[2].in;
    return ((in[0] == a && in[1] == b) || (in[0] == b && in[1] == a)) && value_is_private(program, a) &&
           value_is_private(program, b) && value_width(program, a) == value_width(program, b);
}

/* The op whose inputs an instruction reads. */
static const Op *reader_of(const Instruction *instruction) {
    return instruction->action == ACTION_GATED ? instruction->op - 1 : instruction->op;
}

static bool can_join(const Stage *last, const Stage *stage) {
    if (last->kind != stage->kind || last->layer != stage->layer || last->selected != stage->selected)
        return false;
    if (stage->kind == STAGE_PRODUCTS)
        return reader_of(last->instructions)->in[0] == reader_of(stage->instructions)->in[0];
    return stage->kind == STAGE_ROWS;
}

/* Appends an instruction to the last stage if it may join it, and otherwise to a new one. */
static void append(Compiler *c, StageKind kind, Action action, const Op *op) {
    Plan *plan = c->plan;
    *c->next = (Instruction){action, op};
    Stage stage = {kind, op->layer, c->program->values[op->out].selected, c->next++, 1};
    if (plan->stage_count && can_join(&plan->stages[plan->stage_count - 1], &stage))
        plan->stages[plan->stage_count - 1].count++;
    else
        plan->stages[plan->stage_count++] = stage;
}

/* Notes that the last stage uses a buffer. Until the layout, `bytes` only says whether one is needed. */
static void use(Compiler *c, ValueId value, Form form) {
    Lifetime *buffer = &c->buffers[value][form];
    buffer->last = c->plan->stage_count - 1;
    if (!buffer->bytes) buffer->first = buffer->last;
    buffer->bytes = value != 0;
}

static void use_inputs(Compiler *c, const Op *op) {
    if (op->kind == OP_PROJECT) {
        use(c, op->in[0], form_for(&op->project.matrix));
    } else if (op->kind == OP_EXPERTS) {
        const ExpertBank *bank = &c->program->banks[op->experts.bank];
        if (bank->gate) use(c, op->in[0], form_for(bank->gate));
        use(c, op->in[0], form_for(bank->up));
        use(c, op->in[1], FORM_FLOATS);
    } else {
        for (int i = 0; i < OP_MAX_INPUTS; i++) use(c, op->in[i], FORM_FLOATS);
    }
}

static StageKind stage_for(OpKind kind) {
    switch (kind) {
    case OP_BIDIRECTIONAL: return STAGE_BIDIRECTIONAL;
    case OP_RELATIVE: return STAGE_RELATIVE;
    case OP_PROJECT: return STAGE_PRODUCTS;
    case OP_ATTENTION: return STAGE_ATTENTION;
    case OP_POOL: return STAGE_POOL;
    case OP_INDEX: return STAGE_INDEX;
    case OP_SPARSE: return STAGE_SPARSE;
    case OP_CONV: return STAGE_CONV;
    case OP_BLEND: return STAGE_BLEND;
    case OP_SUM: return STAGE_SUM;
    case OP_DELTA:
    case OP_MAMBA: return STAGE_SCAN;
    case OP_EXPERTS: return STAGE_EXPERTS;
    default: return op_is_source(kind) ? STAGE_SOURCE : STAGE_ROWS;
    }
}

static void compile_gated(Compiler *c, const Op *op) {
    append(c, STAGE_PRODUCTS, ACTION_GATED, &op[2]);
    use_inputs(c, &op[0]);
    use_inputs(c, &op[1]);
    for (Form form = 0; form < FORM_COUNT; form++)
        if (c->wanted[op[2].out][form]) use(c, op[2].out, form);
}

static void compile_op(Compiler *c, const Op *op) {
    if (op->kind == OP_ATTENTION && op->in[1]) {
        append(c, STAGE_ROWS, ACTION_STORE_KV, op);
        use(c, op->in[1], FORM_FLOATS);
        use(c, op->in[2], FORM_FLOATS);
    }
    append(c, stage_for(op->kind), ACTION_OP, op);
    if (op->kind == OP_ATTENTION)
        use(c, op->in[0], FORM_FLOATS);
    else
        use_inputs(c, op);
    use(c, op->out, FORM_FLOATS);
    if (!c->wanted[op->out][FORM_GROUPS]) return;
    append(c, STAGE_ROWS, ACTION_QUANTISE, op);
    use(c, op->out, FORM_FLOATS);
    use(c, op->out, FORM_GROUPS);
}

static void size_buffers(Compiler *c, const DeviceConfig *config, ValueId id) {
    const Value *value = &c->program->values[id];
    Storage *storage = &c->plan->values[id];
    Lifetime *floats = &c->buffers[id][FORM_FLOATS], *groups = &c->buffers[id][FORM_GROUPS];
    uint64_t rows = value->selected ? config->max_selected : config->max_rows;
    if (value->tapped) floats->last = c->plan->stage_count;
    storage->stride = row_stride(value_row_bytes(c->program, id) / sizeof(float));
    storage->per_worker = floats->first == floats->last && c->plan->stages[floats->first].kind == STAGE_ROWS;
    floats->bytes *= (storage->per_worker ? config->threads : rows) * storage->stride * sizeof(float);
    groups->bytes *= rows * (value->width / GROUP_WEIGHTS) * sizeof(QuantGroup);
}

static void *place_of(const Plan *plan, const Lifetime *buffer) {
    return buffer->bytes ? (char *)plan->region + buffer->offset : NULL;
}

static bool place_values(Compiler *c, const DeviceConfig *config) {
    Plan *plan = c->plan;
    uint32_t count = c->program->value_count;
    for (ValueId id = 1; id < count; id++) size_buffers(c, config, id);
    plan->region_bytes = layout_buffers((Lifetime *)c->buffers, (size_t)count * FORM_COUNT, BUFFER_ALIGNMENT);
    plan->region = mem_map(plan->region_bytes, false);
    for (ValueId id = 1; plan->region && id < count; id++) {
        plan->values[id].floats = place_of(plan, &c->buffers[id][FORM_FLOATS]);
        plan->values[id].groups = place_of(plan, &c->buffers[id][FORM_GROUPS]);
    }
    return plan->region;
}

bool plan_compile(const Program *program, const DeviceConfig *config, Arena *arena, Plan *plan,
                  Error *error) {
    size_t most = 3 * (size_t)program->op_count; /* storing keys, the op itself, and quantising */
    *plan = (Plan){.stages = ARENA_NEW(arena, Stage, most),
                   .values = ARENA_NEW(arena, Storage, program->value_count)};
    Compiler c = {program, plan, ARENA_NEW(arena, Instruction, most),
                  arena_alloc(arena, program->value_count, sizeof *c.wanted),
                  arena_alloc(arena, program->value_count, sizeof *c.buffers)};
    if (!plan->stages || !plan->values || !c.next || !c.wanted || !c.buffers) return fail_memory(error);
    find_wanted_forms(&c);
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (starts_gated(program, op)) {
            compile_gated(&c, op);
            op += 2;
        } else {
            compile_op(&c, op);
        }
    }
    return place_values(&c, config) || fail_memory(error);
}
