/* The open CPU device, as the files of this folder see it. docs/cpu.md is the overview. */
#pragma once

#include <stdatomic.h>

#include "base/team.h"
#include "device/cpu/plan.h"
#include "program/window.h"

/* A matrix in panels. */
typedef struct Weights {
    const uint8_t *panels;
    Format format;
    uint32_t inputs, outputs;
    const float *bias; /* or NULL */
    uint32_t parts;    /* as in ProjectOp */
    float scale;
} Weights;

/* Cosines and sines for the step's rows, shared by the ops that rotate alike. */
typedef struct Rotation {
    const RopeOp *rope;
    float *turns; /* [rows][2][pairs] */
    struct Rotation *next;
} Rotation;

/* What an op has beyond its parameters. */
typedef union Prepared {
    Weights weights;
    const Rotation *rotation;
    const float *taps; /* [taps][row_stride(width)], and then the bias */
} Prepared;

typedef struct Region {
    uint8_t *base;
    size_t bytes;
} Region;

/* Cuts a region into arrays. Without a base it only measures, so one function both sizes and finds them. */
static inline void *carve(Region *region, size_t count, size_t size) {
    size_t at = region->bytes;
    region->bytes += round_up(count * size, 64);
    return region->base ? region->base + at : NULL;
}

/* The temporary memory that a stage needs. */
typedef struct Room {
    size_t shared, per_worker;
} Room;

static inline void room_fit(Room *room, Region shared, Region per_worker) {
    room->shared = MAX(room->shared, shared.bytes);
    room->per_worker = MAX(room->per_worker, per_worker.bytes);
}

typedef struct Lookahead {
    bool on;
    const Op **next_experts; /* by op: for a router, the experts op after its own */
    float *scores;
    Pick *picks;
    uint32_t bank; /* that `picks` are for, or 0 */
} Lookahead;

typedef struct Cpu {
    Device device;
    DeviceConfig config;
    const Kernels *kernels;
    Team *team;
    Arena arena;
    Program program; /* the caller's, after hoist_selection */
    Plan plan;
    Prepared *prepared; /* by op */
    Rotation *rotations;

    Region weights, pool;
    Region pages, slots; /* paged states are [state][KV head][page]; recurrent ones [slot][state] */
    Region spills;       /* of the windows: [state][scratch page][KV head] */
    size_t *state_offsets, *ring_offsets, slot_bytes;
    Region logs;         /* each recurrent op's inputs, DECODE_TILE rows of each */
    size_t *log_offsets; /* by op */
    Region scratch;      /* `room.shared`, then `room.per_worker` for each worker */
    Room room;
    uint64_t **expert_offsets; /* the slot table, [bank][expert] */

    const Step *step;
    uint32_t *row_sequences; /* [rows]: index into the step's sequences */
    uint32_t next_stage;
    uint32_t waiting_experts; /* if the stage is pending, how many it still needs */
    Watch watch;
    Lookahead lookahead;
    Profile *profile; /* or NULL */

    atomic_bool used[SLOT_COUNT];
} Cpu;

/* What a stage's jobs start from. */
typedef struct StageRun {
    Cpu *cpu;
    const Stage *stage;
    uint32_t rows;
} StageRun;

/* The kernel table, noting that `slot` is about to run. Once set, the flag is only read, so it costs nothing.
 */
static inline const Kernels *use_slot(Cpu *cpu, int slot) {
    if (!atomic_load_explicit(&cpu->used[slot], memory_order_relaxed)) cpu->used[slot] = true;
    return cpu->kernels;
}

static inline Prepared *prepared_of(const Cpu *cpu, const Op *op) {
    return &cpu->prepared[op - cpu->program.ops];
}

static inline Region shared_scratch(const Cpu *cpu) {
    if (!cpu->scratch.base) __builtin_unreachable(); /* so carving it never only measures */
    return (Region){cpu->scratch.base};
}

static inline Region worker_scratch(const Cpu *cpu, uint32_t worker) {
    return (Region){shared_scratch(cpu).base + cpu->room.shared + worker * cpu->room.per_worker};
}

/* For a value that is not kept per worker. */
static inline float *value_row(const Cpu *cpu, ValueId value, size_t row) {
    return cpu->plan.values[value].floats + row * cpu->plan.values[value].stride;
}

/* The step's row that a row of `value` stands for. */
static inline uint32_t step_row(const Cpu *cpu, ValueId value, uint32_t row) {
    return cpu->program.values[value].selected ? cpu->step->selected[row] : row;
}

static inline float *state_of(const Cpu *cpu, uint32_t state, const StepSequence *sequence) {
    return (float *)(cpu->slots.base + sequence->slot * cpu->slot_bytes + cpu->state_offsets[state]);
}

/* weights.c */
uint64_t packed_bytes(const Matrix *matrix);
Weights packed_weights(const Matrix *matrix, const uint8_t *panels);
void loading_room(const Cpu *cpu, const Matrix *matrix, Room *room);
size_t dense_weight_bytes(Cpu *cpu);
bool pack_dense_weights(Cpu *cpu, Error *error);
bool cpu_pack(Device *device, const PackJob *job, Error *error);
void cpu_map_experts(Device *device, const ExpertSlot *slots, size_t count);
void cpu_map_layer(Device *device, uint32_t layer, uint64_t offset);
/* An expert's record in the pool: those of these that it has, one after another. */
enum { EXPERT_GATE, EXPERT_UP, EXPERT_DOWN, EXPERT_MATRICES };
size_t expert_part_offset(const Cpu *cpu, uint32_t bank, int part);
Weights expert_weights(const Cpu *cpu, uint32_t bank, uint32_t expert, int part);
bool pack_experts(Cpu *cpu, const ExpertSlot *slots, size_t count, Error *error);

/* rows.c */
bool prepare_rotation(Cpu *cpu, const Op *op);
void compute_rotations(Cpu *cpu);
bool run_source(StageRun *run, Error *error);
void run_rows(StageRun *run);

/* streams.c */
void mix_streams(Cpu *cpu, const MixOp *op, const float *x, const float *weights, size_t run, float *out);
void balance_streams(const SinkhornOp *op, const float *x, float *out);
void liken_streams(const float *a, const float *b, size_t run, size_t runs, float *out);

/* routing.c. `scores` has room for whole vectors. */
void choose_experts(Cpu *cpu, const Op *route, uint32_t row, const float *scores, Pick *picks);

/* attention.c */
/* A page of one KV head, as PageAttention takes it. */
size_t page_halves(const State *shape);
void store_entry(Cpu *cpu, const State *shape, uint16_t *page, size_t entry, const float *key,
                 const float *value);
size_t head_page_bytes(const State *state);
/* The sequence's page number `page`. */
void *cache_page(const Cpu *cpu, uint32_t state, const StepSequence *s, uint32_t kv_head, uint32_t page);
size_t paged_state_bytes(const Cpu *cpu, const State *state);
size_t ring_bytes(const State *state); /* in a slot */
size_t spill_bytes(const Cpu *cpu, const State *state);
/* Once the model's last layer has run. */
void fold_spills(Cpu *cpu);
void attention_room(const Cpu *cpu, const Op *op, Room *room);
void store_kv(Cpu *cpu, const Op *op, uint32_t row, const float *keys, const float *values, uint32_t worker);
void run_attention(StageRun *run);

/* listed.c */
void listed_room(const Cpu *cpu, const Op *op, Room *room);
void keep_entry(Cpu *cpu, const Op *op, uint32_t row, const float *x);
void run_index(StageRun *run);
void run_sparse(StageRun *run);
/* How many entries a row of those two reads. */
uint32_t entries_scored(const Cpu *cpu, const Op *op, uint32_t row);
uint32_t entries_attended(const Cpu *cpu, const Op *op, uint32_t row);

/* pooling.c */
size_t pool_state_bytes(const Cpu *cpu, const Op *op);
void run_pool(StageRun *run);

/* bidirectional.c */
void bidirectional_room(const Cpu *cpu, const Op *op, Room *room);
void run_bidirectional(StageRun *run);

/* relative.c */
void relative_room(const Cpu *cpu, const Op *op, Room *room);
void run_relative(StageRun *run);

/* recurrent.c */
size_t recurrent_state_bytes(const Cpu *cpu, const Op *op);
bool prepare_conv(Cpu *cpu, const Op *op);
void scan_room(const Op *op, Room *room);
void add_log(Cpu *cpu, const Op *op);
/* Copies tentative rows' inputs to the log, or in a replay back from it. */
void use_log(const Cpu *cpu, const Op *op);
void run_blend(StageRun *run);
void run_conv(StageRun *run);
void run_scan(StageRun *run);

/* experts.c */
void experts_room(const Cpu *cpu, const Op *op, Room *room);
RunStatus run_experts(StageRun *run, MissingExperts *missing);
void cpu_routing(Device *device, uint32_t bank, Routing *routing);
/* How many distinct experts the stage has picked. */
uint32_t experts_picked(const StageRun *run);

/* costs.c. A stage that is not `done` will run again. */
void profile_stage(const StageRun *run, double seconds, bool done);

/* lookahead.c */
bool prepare_lookahead(Cpu *cpu);
void run_lookahead(const StageRun *run);
