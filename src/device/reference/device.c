/* The reference device: one op after another, unfused, over weights in the file's own layout. */
#include "base/parallel.h"
#include "base/size.h"
#include "base/system.h"
#include "device/reference/ops.h"
#include "device/reference/reference.h"
#include "program/listed.h"
#include "program/sources.h"

typedef struct Product {
    const Reference *reference;
    const Matrix *matrix;
    const char *weights;
    const float *bias, *x;
    float *out;
    uint32_t rows, parts;
} Product;

static bool product_output(void *context, size_t output, uint32_t worker, Error *error) {
    (void)error;
    const Product *p = context;
    const Matrix *m = p->matrix;
    float *weights = p->reference->decoded + (size_t)worker * p->reference->widest;
    format_traits(m->format)->decode(p->weights + output * matrix_row_bytes(m), weights, m->inputs);
    size_t parts = MAX(p->parts, 1), part = output / (m->outputs / parts);
    for (size_t row = 0; row < p->rows; row++) {
        double sum =
            matrix_scale(m) * reference_dot(weights, p->x + (row * parts + part) * m->inputs, m->inputs);
        p->out[row * m->outputs + output] = (float)(p->bias ? sum + p->bias[output] : sum);
    }
    return true;
}

static void multiply(Product product) {
    bool worth_threads = (uint64_t)product.matrix->inputs * product.matrix->outputs * product.rows >= 1 << 18;
    Error never;
    parallel_for(worth_threads ? product.reference->config.threads : 1, product.matrix->outputs,
                 product_output, &product, &never);
}

/* Multiplies by the matrix that `*record` points to, and moves that on to the next. */
static void run_part(Reference *r, const Matrix *matrix, const float *biases, size_t expert,
                     const char **record, const float *x, float *out) {
    multiply((Product){r, matrix, *record, biases ? biases + expert * matrix->outputs : NULL, x, out, 1});
    *record += reference_packed_bytes(matrix);
}

static void run_expert(Reference *r, const ExpertsOp *op, size_t expert, const float *x, float *out) {
    const ExpertBank *bank = &r->program->banks[op->bank];
    const char *record = r->pool.bytes + r->slot_table[op->bank][expert];
    if (bank->gate) run_part(r, &bank->gate[expert], bank->gate_bias, expert, &record, x, r->gate);
    run_part(r, &bank->up[expert], bank->up_bias, expert, &record, x, r->up);
    for (uint32_t i = 0; i < bank->up->outputs; i++) {
        double gate = bank->gate ? r->gate[i] : r->up[i], up = bank->gate ? r->up[i] : 1;
        if (op->limits.up > 0) {
            gate = MIN(op->limits.gate, gate);
            up = MAX(-op->limits.up, MIN(op->limits.up, up)) + op->limits.lift;
        }
        r->up[i] = (float)(up * activation_of(op->activation, gate));
    }
    run_part(r, &bank->down[expert], bank->down_bias, expert, &record, r->up, out);
}

/* Computes the picks whose experts have a slot. Returns true, with the sums written, once none is left. */
static bool run_experts(Reference *r, const Op *op, MissingExperts *missing) {
    size_t width = value_width(r->program, op->out), per_row = value_width(r->program, op->in[1]);
    const Pick *picks = row_of(r, op->in[1], 0);
    float *outputs = (float *)r->expert_outputs.bytes;
    if (!r->resuming) memset(r->pick_done, 0, r->step->rows * per_row * sizeof(bool));

    *missing = (MissingExperts){op->experts.bank, 0, r->missing};
    for (size_t i = 0; i < r->step->rows * per_row; i++) {
        if (r->pick_done[i]) continue;
        if (r->slot_table[op->experts.bank][picks[i].id] != NO_SLOT) {
            run_expert(r, &op->experts, picks[i].id, row_of(r, op->in[0], i / per_row), outputs + i * width);
            r->pick_done[i] = true;
            continue;
        }
        uint32_t listed = 0;
        while (listed < missing->count && r->missing[listed] != (uint32_t)picks[i].id) listed++;
        if (listed == missing->count) r->missing[missing->count++] = (uint32_t)picks[i].id;
    }
    r->resuming = missing->count > 0;
    if (r->resuming) return false;

    for (uint32_t row = 0; row < r->step->rows; row++) {
        float *out = row_of(r, op->out, row);
        for (size_t j = 0; j < width; j++) {
            double sum = 0;
            for (size_t i = row * per_row; i < (row + 1) * per_row; i++)
                sum += (double)picks[i].weight * outputs[i * width + j];
            out[j] = (float)sum;
        }
    }
    return true;
}

static bool run_plain_row(Reference *r, const Op *op, uint32_t row, Error *error) {
    const Step *step = r->step;
    const float *x = row_of(r, op->in[0], op->kind == OP_SELECT ? step->selected[row] : row);
    const float *y = row_of(r, op->in[1], row);
    uint32_t width = value_width(r->program, op->out), in_width = value_width(r->program, op->in[0]);
    void *out = row_of(r, op->out, row);
    switch (op->kind) {
    case OP_EMBED:
    case OP_INPUT:
    case OP_NGRAMS:
    case OP_POSITION:
    case OP_CANVAS:
    case OP_LOOKUP: return source_read(r->program, op, step, row, out, error);
    case OP_SCALE: reference_scale(&op->scale, x, width, out); break;
    case OP_CLAMP:
        for (uint32_t i = 0; i < width; i++)
            ((float *)out)[i] = MIN(MAX(x[i], op->clamp.low), op->clamp.high);
        break;
    case OP_HADAMARD: reference_hadamard(&op->hadamard, x, width, out); break;
    case OP_ACTIVATE:
        for (uint32_t i = 0; i < width; i++) ((float *)out)[i] = (float)activation_of(op->activation, x[i]);
        break;
    case OP_NORM: reference_norm(&op->norm, x, width, out); break;
    case OP_SLICE: memcpy(out, x + op->slice.first, width * sizeof *x); break;
    case OP_JOIN: reference_join(op->join.parts, x, in_width, y, width - in_width, out); break;
    case OP_ADD:
        for (uint32_t i = 0; i < width; i++) ((float *)out)[i] = x[i] + y[i];
        break;
    case OP_GATE:
        reference_gate(op->gate.activation, x, y, value_width(r->program, op->in[1]), width, out);
        break;
    case OP_MIX: reference_mix(&op->mix, x, op->in[1] ? y : NULL, width / op->mix.to, out); break;
    case OP_SINKHORN: reference_sinkhorn(&op->sinkhorn, x, out); break;
    case OP_LIKENESS: reference_likeness(x, y, in_width, width, out); break;
    case OP_ROPE:
        reference_rope(&op->rope,
                       op->in[1] ? (Position){{(int32_t)y[0], (int32_t)y[1], (int32_t)y[2]}}
                                 : step->positions[row],
                       x, width, out);
        break;
    case OP_ROUTE: {
        RouteOp route = route_of_row(op, step, row);
        reference_route(&route, x, in_width, named_picks(r->program, op, step, row), out, width);
        break;
    }
    case OP_TOP: reference_top(x, in_width, out, width); break;
    case OP_SELECT: memcpy(out, x, width * sizeof(float)); break;
    default: break;
    }
    return true;
}

static RunStatus run_op(Reference *r, const Op *op, MissingExperts *missing, Error *error) {
    const Step *step = r->step;
    uint32_t rows = r->program->values[op->out].selected ? step->selected_count : step->rows;
    if (rows == 0 || (step->kind == STEP_REPLAY && !op_is_recurrent(op->kind))) return RUN_DONE;
    switch (op->kind) {
    case OP_EXPERTS:
        missing->bank = op->experts.bank;
        if (r->watched && !r->announced) return r->announced = true, RUN_ROUTED;
        return run_experts(r, op, missing) ? RUN_DONE : RUN_PENDING;
    case OP_PROJECT:
        multiply((Product){r, &op->project.matrix, r->weights[op - r->program->ops], op->project.bias,
                           row_of(r, op->in[0], 0), row_of(r, op->out, 0), rows, op->project.parts});
        return RUN_DONE;
    case OP_ATTENTION:
    case OP_BIDIRECTIONAL:
    case OP_RELATIVE:
    case OP_CONV:
    case OP_BLEND:
    case OP_DELTA:
    case OP_POOL:
    case OP_MAMBA: run_sequences(r, op); return RUN_DONE;
    case OP_SUM:
        memcpy(row_of(r, op->out, 0), row_of(r, op->in[0], 0), rows * value_row_bytes(r->program, op->out));
        op->sum.add_up(op->sum.user, row_of(r, op->out, 0), (size_t)rows * value_width(r->program, op->out));
        return RUN_DONE;
    case OP_KEEP:
    case OP_INDEX:
    case OP_SPARSE: run_listed(r, op); return RUN_DONE;
    default:
        for (uint32_t row = 0; row < rows; row++)
            if (!run_plain_row(r, op, row, error)) return RUN_FAILED;
        return RUN_DONE;
    }
}

static bool begin(Device *device, const Step *step, Error *error) {
    (void)error;
    Reference *r = (Reference *)device;
    r->step = step;
    r->next_op = 0;
    while (r->program->ops[r->next_op].layer < step_first_layer(r->program, step)) r->next_op++;
    r->resuming = r->announced = false;
    return true;
}

static RunStatus run(Device *device, uint32_t end_layer, MissingExperts *missing, Error *error) {
    Reference *r = (Reference *)device;
    for (; r->next_op < r->program->op_count && r->program->ops[r->next_op].layer < end_layer; r->next_op++) {
        RunStatus status = run_op(r, &r->program->ops[r->next_op], missing, error);
        if (status != RUN_DONE) return status;
        r->announced = false;
    }
    return RUN_DONE;
}

static bool finish(Device *device, Error *error) {
    (void)device, (void)error;
    return true;
}

static bool read_value(Device *device, ValueId value, uint32_t first_row, uint32_t rows, void *out,
                       Error *error) {
    (void)error;
    const Reference *r = (const Reference *)device;
    memcpy(out, row_of(r, value, first_row), rows * value_row_bytes(r->program, value));
    return true;
}

/* What one state keeps in a page or slot, or 0 if it is of the other kind. */
static size_t unit_bytes(const Reference *r, uint32_t state, StateKind kind) {
    if (r->program->states[state].kind != kind) return 0;
    return r->states[state].size / (kind == STATE_PAGED ? r->config.pages : r->config.slots);
}

static uint64_t state_bytes(const Device *device, StateKind kind) {
    const Reference *r = (const Reference *)device;
    uint64_t total = 0;
    for (uint32_t i = 0; i < r->program->state_count; i++) total += unit_bytes(r, i, kind);
    return total;
}

static bool copy_state(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error) {
    (void)error;
    const Reference *r = (const Reference *)device;
    for (uint32_t i = 0; i < r->program->state_count; i++) {
        size_t bytes = unit_bytes(r, i, kind);
        memmove(r->states[i].bytes + to * bytes, r->states[i].bytes + from * bytes, bytes);
    }
    return true;
}

static bool save_state(Device *device, StateKind kind, uint32_t unit, void *out, Error *error) {
    (void)error;
    const Reference *r = (const Reference *)device;
    for (size_t i = 0, at = 0; i < r->program->state_count; i++) {
        size_t bytes = unit_bytes(r, i, kind);
        memcpy((char *)out + at, r->states[i].bytes + unit * bytes, bytes);
        at += bytes;
    }
    return true;
}

static bool load_state(Device *device, StateKind kind, uint32_t unit, const void *saved, Error *error) {
    (void)error;
    const Reference *r = (const Reference *)device;
    for (size_t i = 0, at = 0; i < r->program->state_count; i++) {
        size_t bytes = unit_bytes(r, i, kind);
        memcpy(r->states[i].bytes + unit * bytes, (const char *)saved + at, bytes);
        at += bytes;
    }
    return true;
}

static bool allocate_values(Reference *r) {
    const Program *p = r->program;
    if (!(r->buffers = ARENA_NEW(&r->arena, Lifetime, p->value_count))) return false;
    for (uint32_t i = 0; i < p->op_count; i++) {
        const Op *op = &p->ops[i];
        const Value *out = &p->values[op->out];
        uint64_t rows = out->selected ? r->config.max_selected : r->config.max_rows;
        r->buffers[op->out] =
            (Lifetime){rows * value_row_bytes(p, op->out), i, out->tapped ? p->op_count : i};
        for (int j = 0; j < OP_MAX_INPUTS; j++)
            r->buffers[op->in[j]].last = MAX(r->buffers[op->in[j]].last, i);
    }
    return region_map(&r->values, layout_buffers(r->buffers, p->value_count, 64));
}

static bool allocate_states(Reference *r) {
    if (!(r->states = ARENA_NEW(&r->arena, Region, r->program->state_count))) return false;
    for (uint32_t i = 0; i < r->program->state_count; i++) {
        const State *s = &r->program->states[i];
        uint64_t page = (uint64_t)page_entries(s) * s->kv_heads * (s->key_width + s->value_width);
        uint64_t floats = page * r->config.pages + (uint64_t)s->floats * r->config.slots;
        if (!region_map(&r->states[i], floats * sizeof(float))) return false;
    }
    return true;
}

static bool allocate_scratch(Reference *r) {
    const Program *p = r->program;
    uint64_t most_experts = 0, pick_floats = 0;
    size_t listed = 0; /* a row may see a token both near and far */
    if (!(r->slot_table = ARENA_NEW(&r->arena, uint64_t *, p->bank_count))) return false;
    for (const Op *op = p->ops; op < p->ops + p->op_count; op++) {
        r->widest = MAX(r->widest, value_width(p, op->in[0]));
        if (op->kind == OP_KEEP) listed = 2 * (size_t)r->config.max_context;
        if (op->kind != OP_EXPERTS) continue;
        const ExpertBank *bank = &p->banks[op->experts.bank];
        r->widest = MAX(r->widest, bank->up->outputs);
        most_experts = MAX(most_experts, bank->count);
        pick_floats = MAX(pick_floats, (uint64_t)value_width(p, op->in[1]) * value_width(p, op->out));
        uint64_t *slots = r->slot_table[op->experts.bank] = ARENA_NEW(&r->arena, uint64_t, bank->count);
        if (!slots) return false;
        for (uint32_t i = 0; i < bank->count; i++) slots[i] = NO_SLOT;
    }
    r->weights = ARENA_NEW(&r->arena, void *, p->op_count);
    r->decoded = ARENA_NEW(&r->arena, float, (size_t)r->config.threads * r->widest);
    r->scores = ARENA_NEW(&r->arena, double, MAX(listed, MAX(r->config.max_context, r->config.max_rows)));
    r->seen = ARENA_NEW(&r->arena, const float *, listed);
    r->ranked = ARENA_NEW(&r->arena, Pick, listed);
    r->gate = ARENA_NEW(&r->arena, float, r->widest);
    r->up = ARENA_NEW(&r->arena, float, r->widest);
    r->pick_done = ARENA_NEW(&r->arena, bool, (size_t)r->config.max_rows *MAX_PICKS);
    r->missing = ARENA_NEW(&r->arena, uint32_t, most_experts);
    return r->weights && r->decoded && r->scores && r->seen && r->ranked && r->gate && r->up &&
           r->pick_done && r->missing &&
           region_map(&r->expert_outputs, r->config.max_rows * pick_floats * sizeof(float));
}

static bool load_weights(Reference *r, Error *error) {
    for (uint32_t i = 0; i < r->program->op_count; i++) {
        const Op *op = &r->program->ops[i];
        if (op->kind != OP_PROJECT || layer_is_streamed(r->program, &r->config, op->layer)) continue;
        const Matrix *matrix = &op->project.matrix;
        const Op *twin = projection_twin(r->program, op);
        if (twin) r->weights[i] = r->weights[twin - r->program->ops];
        if (twin) continue;
        if (!(r->weights[i] = arena_alloc(&r->arena, matrix_bytes(matrix), 1))) return fail_memory(error);
        if (!matrix_read(matrix, 0, matrix->outputs, r->weights[i], error)) return false;
    }
    return true;
}

static void close_device(Device *device) {
    Reference *r = (Reference *)device;
    for (uint32_t i = 0; r->states && i < r->program->state_count; i++)
        mem_unmap(r->states[i].bytes, r->states[i].size);
    mem_unmap(r->values.bytes, r->values.size);
    mem_unmap(r->pool.bytes, r->pool.size);
    mem_unmap(r->expert_outputs.bytes, r->expert_outputs.size);
    arena_free(&r->arena);
    mem_free(r);
}

/* With all its room, none of it touched yet, and no weights. */
static Reference *allocate(const Program *program, const DeviceConfig *config, Error *error) {
    Reference *r = mem_alloc(1, sizeof *r);
    if (r) *r = (Reference){.device = {reference_device()}, .program = program, .config = *config};
    if (r && allocate_values(r) && allocate_states(r) && allocate_scratch(r) && allocate_logs(r) &&
        allocate_earlier(r))
        return r;
    if (r) close_device(&r->device);
    return (void)fail_memory(error), NULL;
}

static bool measure(const Program *program, const DeviceConfig *config, DeviceNeeds *needs, Error *error) {
    Reference *r = allocate(program, config, error);
    if (!r) return false;
    *needs = (DeviceNeeds){.weights = program_sizes(program).dense_bytes + program_sizes(program).draft_bytes,
                           .scratch = r->values.size + r->expert_outputs.size + r->arena.total,
                           .page = state_bytes(&r->device, STATE_PAGED),
                           .slot = state_bytes(&r->device, STATE_RECURRENT)};
    close_device(&r->device);
    return true;
}

static Device *open_device(const Program *program, const DeviceConfig *config, Error *error) {
    Reference *r = allocate(program, config, error);
    if (r && load_weights(r, error)) return &r->device;
    if (r) close_device(&r->device);
    return NULL;
}

static bool probe(uint32_t card, DeviceInfo *info, Error *error) {
    (void)card, (void)error;
    *info = (DeviceInfo){"reference kernels", system_free_memory(), .variants = {"reference"}, 1};
    return true;
}

static size_t kernels(const Device *device, KernelSlot *slots, size_t capacity) {
    (void)device, (void)slots, (void)capacity;
    return 0;
}

const DeviceApi *reference_device(void) {
    static const DeviceApi api = {
        .abi = DEVICE_ABI,
        .name = "reference",
        .probe = probe,

        .measure = measure,
        .packed_bytes = reference_packed_bytes,
        .open = open_device,
        .close = close_device,
        .kernels = kernels,
        .expert_bytes = reference_expert_bytes,
        .reserve_experts = reference_reserve_experts,
        .place_experts = reference_place_experts,
        .pack = reference_pack,
        .map_experts = reference_map_experts,
        .map_layer = reference_map_layer,
        .watch = reference_watch,
        .routing = reference_routing,
        .begin = begin,
        .run = run,
        .finish = finish,
        .read = read_value,
        .follow = reference_follow,
        .read_earlier = reference_read_earlier,
        .state_bytes = state_bytes,
        .copy_state = copy_state,
        .save_state = save_state,
        .load_state = load_state,
    };
    return &api;
}
