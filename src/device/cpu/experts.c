/* Routed experts. Picks are sorted by expert, so that each expert is read once for all its rows. Each pick's
 * output is kept until every expert has run, and they are then summed in the order of the picks: neither the
 * order in which experts arrive nor their company changes a bit. */
#include <string.h>

#include "device/cpu/products.h"

/* Up to BLOCK_ROWS picks of one expert, from place `first` in sorted order. */
typedef struct Batch {
    uint32_t expert, first, rows;
} Batch;

/* The arrays are in the shared scratch, and keep their contents while the stage is pending. */
typedef struct Experts {
    Cpu *cpu;
    const Op *op;
    const ExpertBank *bank;
    uint32_t rows, picks, outer, inner;
    uint32_t *starts;  /* [experts + 1]: the first place of each */
    uint32_t *waiting; /* [experts] */
    uint32_t *places;  /* [rows][picks] */
    uint32_t *sources; /* by place: the row */
    Batch *batches;
    float *hidden;             /* by place, if the down matrix is float */
    QuantGroup *hidden_groups; /* by batch, if it is not */
    float *outputs;            /* by place */
} Experts;

typedef struct Workspace {
    float *gated;
    Block x;
} Workspace;

static Experts carve_experts(const Cpu *cpu, const Op *op, Region *region) {
    const ExpertBank *bank = &cpu->program.banks[op->experts.bank];
    Experts e = {.cpu = (Cpu *)cpu,
                 .op = op,
                 .bank = bank,
                 .picks = value_width(&cpu->program, op->in[1]),
                 .outer = bank->up->inputs,
                 .inner = bank->up->outputs};
    size_t places = (size_t)cpu->config.max_rows * e.picks;
    e.starts = carve(region, bank->count + 1, sizeof *e.starts);
    e.waiting = carve(region, bank->count, sizeof *e.waiting);
    e.places = carve(region, places, sizeof *e.places);
    e.sources = carve(region, places, sizeof *e.sources);
    e.batches = carve(region, bank->count + places / BLOCK_ROWS, sizeof *e.batches);
    if (format_is_quantised(bank->down->format))
        e.hidden_groups = carve(region, places * (e.inner / GROUP_WEIGHTS), sizeof *e.hidden_groups);
    else
        e.hidden = carve(region, places * row_stride(e.inner), sizeof *e.hidden);
    e.outputs = carve(region, places * row_stride(e.outer), sizeof *e.outputs);
    return e;
}

static Workspace carve_workspace(const Experts *e, Region *region) {
    bool up = format_is_quantised(e->bank->up->format);
    bool gate = e->bank->gate ? format_is_quantised(e->bank->gate->format) : up;
    Workspace work = {carve_gated_scratch(region), {.stride = row_stride(e->outer)}};
    if (gate || up)
        work.x.groups = carve(region, (size_t)BLOCK_ROWS * (e->outer / GROUP_WEIGHTS), sizeof(QuantGroup));
    if (!gate || !up) work.x.floats = carve(region, BLOCK_ROWS * work.x.stride, sizeof(float));
    return work;
}

void experts_room(const Cpu *cpu, const Op *op, Room *room) {
    Region shared = {0}, own = {0};
    Experts e = carve_experts(cpu, op, &shared);
    carve_workspace(&e, &own);
    room_fit(room, shared, own);
}

static const Pick *picks_of(const Experts *e, uint32_t row) {
    return (const Pick *)value_row(e->cpu, e->op->in[1], row);
}

/* A counting sort. Lists the experts that were picked in `waiting`, and returns how many they are. */
static uint32_t sort_picks(const Experts *e) {
    uint32_t count = e->bank->count, distinct = 0;
    memset(e->starts, 0, (count + 1) * sizeof *e->starts);
    for (uint32_t row = 0; row < e->rows; row++)
        for (uint32_t i = 0; i < e->picks; i++) e->starts[picks_of(e, row)[i].id]++;
    for (uint32_t expert = 0, end = 0; expert <= count; expert++) {
        if (e->starts[expert]) e->waiting[distinct++] = expert;
        e->starts[expert] = end += e->starts[expert];
    }
    for (uint32_t row = e->rows; row-- > 0;) {
        for (uint32_t i = 0; i < e->picks; i++) {
            uint32_t place = --e->starts[picks_of(e, row)[i].id];
            e->places[row * e->picks + i] = place;
            e->sources[place] = row;
        }
    }
    return distinct;
}

/* Turns the waiting experts that have a slot into batches, and returns how many those are. */
static uint32_t batch_resident(const Experts *e, uint32_t *waiting) {
    const uint64_t *offsets = e->cpu->expert_offsets[e->op->experts.bank];
    uint32_t batches = 0, missing = 0;
    for (uint32_t i = 0; i < *waiting; i++) {
        uint32_t expert = e->waiting[i], end = e->starts[expert + 1];
        if (offsets[expert] == NO_SLOT) {
            e->waiting[missing++] = expert;
            continue;
        }
        for (uint32_t first = e->starts[expert]; first < end; first += BLOCK_ROWS)
            e->batches[batches++] = (Batch){expert, first, MIN(end - first, BLOCK_ROWS)};
    }
    *waiting = missing;
    return batches;
}

static Block gather(const Experts *e, Batch batch, Block x) {
    x.rows = batch.rows;
    x.prefills = e->cpu->step->decode_rows == 0;
    for (size_t i = 0; i < batch.rows; i++) {
        uint32_t row = e->sources[batch.first + i];
        Block from = value_block(e->cpu, e->op->in[0], row, e->rows);
        if (x.floats)
            memcpy(x.floats + i * x.stride, value_row(e->cpu, e->op->in[0], row), e->outer * sizeof(float));
        for (size_t group = 0; x.groups && group < e->outer / GROUP_WEIGHTS; group++)
            x.groups[group * x.rows + i] = from.groups[group * from.rows + row % BLOCK_ROWS];
    }
    return x;
}

static Block hidden_of(const Experts *e, Batch batch) {
    size_t first = batch.first, stride = row_stride(e->inner);
    return (Block){batch.rows, e->hidden ? e->hidden + first * stride : NULL, stride,
                   e->hidden ? NULL : e->hidden_groups + first * (e->inner / GROUP_WEIGHTS),
                   e->cpu->step->decode_rows == 0};
}

static Weights weights_of(const Experts *e, Batch batch, int part) {
    return expert_weights(e->cpu, e->op->experts.bank, batch.expert, part);
}

/* Items are [batch][strip]. Takes those of one batch off the front of [*begin, end). */
static Batch next_batch(const Experts *e, uint32_t outputs, uint32_t *begin, uint32_t end, Strips *strips) {
    uint32_t each = matrix_strips(e->cpu, outputs), batch = *begin / each;
    *strips = (Strips){*begin % each, MIN(end - batch * each, each)};
    *begin += strips->end - strips->begin;
    return e->batches[batch];
}

static void up_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const Experts *e = context;
    Region scratch = worker_scratch(e->cpu, worker);
    Workspace work = carve_workspace(e, &scratch);
    for (Strips strips; begin < end;) {
        Batch batch = next_batch(e, e->inner, &begin, end, &strips);
        Gated gated = {weights_of(e, batch, EXPERT_UP), weights_of(e, batch, EXPERT_GATE),
                       e->op->experts.activation, e->op->experts.limits};
        project_gated(e->cpu, &gated, gather(e, batch, work.x), strips, hidden_of(e, batch), work.gated);
    }
}

static void down_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Experts *e = context;
    size_t stride = row_stride(e->outer);
    for (Strips strips; begin < end;) {
        Batch batch = next_batch(e, e->outer, &begin, end, &strips);
        Weights down = weights_of(e, batch, EXPERT_DOWN);
        project_strips(e->cpu, &down, hidden_of(e, batch), strips,
                       (Block){batch.rows, e->outputs + batch.first * stride, stride});
    }
}

static void sum_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Experts *e = context;
    size_t stride = row_stride(e->outer);
    for (uint32_t row = begin; row < end; row++) {
        float *out = memset(value_row(e->cpu, e->op->out, row), 0, stride * sizeof *out);
        for (uint32_t i = 0; i < e->picks; i++) {
            const float *output = e->outputs + e->places[row * e->picks + i] * stride;
            use_slot(e->cpu, SLOT_ADD)->add(out, output, picks_of(e, row)[i].weight, e->outer, out);
        }
    }
}

static Experts experts_in_scratch(const Cpu *cpu, const Stage *stage) {
    Region shared = shared_scratch(cpu);
    if (!shared.base) __builtin_unreachable(); /* only measuring has none */
    return carve_experts(cpu, stage->instructions->op, &shared);
}

RunStatus run_experts(StageRun *run, MissingExperts *missing) {
    Cpu *cpu = run->cpu;
    Experts e = experts_in_scratch(cpu, run->stage);
    e.rows = run->rows;
    missing->bank = e.op->experts.bank;
    if (!cpu->waiting_experts) {
        cpu->waiting_experts = sort_picks(&e);
        if (cpu->watch != WATCH_NOTHING) return RUN_ROUTED;
    }
    uint32_t batches = batch_resident(&e, &cpu->waiting_experts);
    team_run(cpu->team, batches * matrix_strips(cpu, e.inner), strip_grain(cpu, e.outer, 1), up_job, &e);
    team_run(cpu->team, batches * matrix_strips(cpu, e.outer), strip_grain(cpu, e.inner, 1), down_job, &e);
    if (cpu->waiting_experts) {
        *missing = (MissingExperts){e.op->experts.bank, cpu->waiting_experts, e.waiting};
        return RUN_PENDING;
    }
    team_run(cpu->team, e.rows, 1, sum_job, &e);
    return RUN_DONE;
}

uint32_t experts_picked(const StageRun *run) {
    Experts e = experts_in_scratch(run->cpu, run->stage);
    uint32_t picked = 0;
    for (uint32_t i = 0; i < e.bank->count; i++) picked += e.starts[i + 1] > e.starts[i];
    return picked;
}

void cpu_routing(Device *device, uint32_t bank, Routing *routing) {
    const Cpu *cpu = (const Cpu *)device;
    Experts e = experts_in_scratch(cpu, &cpu->plan.stages[cpu->next_stage]);
    for (uint32_t i = 0; i < e.bank->count; i++) routing->uses[i] = e.starts[i + 1] - e.starts[i];
    routing->rows = e.starts[e.bank->count] / e.picks;
    routing->guesses = cpu->lookahead.bank == bank + 1 ? cpu->lookahead.picks : NULL;
}
