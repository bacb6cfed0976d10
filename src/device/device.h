/* What every device does: compile a program, then run steps over it. One thread calls a device at a time. */
#pragma once

#include <string.h>

#include "program/draw.h"
#include "program/profile.h"
#include "program/program.h"
#include "program/step.h"
#include "tier/slots.h"

/* A plug-in is used only with the library that it was built with. Raise this when a type here changes. */
enum { DEVICE_ABI = 9 };

/* Paging has a reader for each thread, within these bounds. */
enum { FEWEST_READERS = 4, MOST_READERS = 12 };

/* Limits are fixed at open, so that a step allocates nothing. */
typedef struct DeviceConfig {
    uint32_t max_rows, max_selected, max_sequences;
    uint32_t max_context; /* cache indices are below this */
    uint32_t pages, slots;
    uint32_t threads;    /* for steps on a CPU, and for loading anywhere */
    const char *variant; /* one of DeviceInfo's; NULL takes the fastest */
    bool no_graph;       /* launch kernels one by one */
    Log log;             /* told once of each shape or format that misses the fast kernels */

    uint32_t streamed_layers; /* how many keep their projections in the pool, or on a GPU in RAM */
    bool spills;              /* a GPU keeps its row tables in RAM, and may be given experts there */
    uint32_t readers;         /* threads that may call `pack` */
    /* A GPU may have CPU threads compute experts that are in RAM. Where those lie, and the two's speeds, then
     * show in the last bits of decode rows. */
    bool cpu_helps;
    uint32_t card; /* of a GPU */
} DeviceConfig;

/* They are spread evenly, so that reads and compute overlap. The last layer, the output head, always stays.
 */
static inline bool layer_is_streamed(const Program *program, const DeviceConfig *config, uint32_t layer) {
    uint64_t blocks = program->layers - 1, count = config->streamed_layers;
    return layer < blocks && (layer + 1) * count / blocks > layer * count / blocks;
}

/* The layers that a step runs: from the first, up to the end. */
static inline uint32_t step_first_layer(const Program *program, const Step *step) {
    return step->kind == STEP_DRAFT ? program->layers : 0;
}

static inline uint32_t step_end_layer(const Program *program, const Step *step) {
    return program->layers + (step->kind == STEP_DRAFT);
}

/* How many of the step's first rows go into the log. */
static inline uint32_t step_logged_rows(const Step *step) {
    uint32_t rows = 0;
    for (const StepSequence *s = step->sequences; s < step->sequences + step->sequence_count; s++)
        if (s->tentative) rows = s->first_row + s->rows;
    return rows;
}

/* The first and last cache indices that a sequence's row at `index` sees. */
static inline uint32_t sequence_start(const AttentionOp *op, const StepSequence *s, uint32_t index) {
    return attention_start(op, s->canvas ? s->index : index);
}

static inline uint32_t sequence_last(const AttentionOp *op, const StepSequence *s, uint32_t index) {
    uint32_t end = s->index + s->rows;
    return s->canvas ? end - 1 : attention_last(op, index, end, s->block);
}

/* The projection that scores the experts of `op`, or NULL if they are chosen some other way. */
static inline const Op *experts_router(const Program *program, const Op *op) {
    const Op *route = value_producer(program, op->in[1]);
    const Op *router = route->kind == OP_ROUTE ? value_producer(program, route->in[0]) : route;
    return router->kind == OP_PROJECT ? router : NULL;
}

/* The device's memory that `open` would take. */
typedef struct DeviceNeeds {
    uint64_t weights; /* with no layer streamed, and without the routed experts */
    uint64_t tables;  /* the part of those that `spills` moves to RAM */
    uint64_t scratch;
    uint64_t staging;    /* the scratch that `spills` adds */
    uint64_t page, slot; /* each */
    uint64_t host;       /* RAM besides, for a device that has memory of its own */
} DeviceNeeds;

enum { MOST_VARIANTS = 16 };

typedef struct DeviceInfo {
    char description[128];               /* "NVIDIA H100 80GB HBM3", "AVX2" */
    uint64_t free_bytes;                 /* of the memory that holds its weights and state */
    uint64_t own_bytes;                  /* of that memory, what its driver has taken for this process */
    uint64_t host_bytes;                 /* and the RAM that the driver takes */
    uint32_t card, cards;                /* which GPU it is, of how many */
    const char *variants[MOST_VARIANTS]; /* the kernel sets that it can run, slowest first */
    uint32_t variant_count;
    bool doubtful; /* it may well be slower than the CPU, so it is used only if it is asked for */
} DeviceInfo;

/* The device's own copy of that name, or NULL. */
static inline const char *device_variant(const DeviceInfo *info, const char *name) {
    for (uint32_t i = 0; name && i < info->variant_count; i++)
        if (strcmp(info->variants[i], name) == 0) return info->variants[i];
    return NULL;
}

/* What ranks' devices find each other by. */
typedef struct Ticket {
    char bytes[128];
} Ticket;

typedef enum RunStatus { RUN_DONE, RUN_PENDING, RUN_ROUTED, RUN_FAILED } RunStatus;

/* What the caller wants to hear of the routing. */
typedef enum Watch {
    WATCH_NOTHING,
    WATCH_AFTERWARDS, /* on a GPU, `routing` answers for every bank once a step is finished */
    WATCH_PICKS,  /* `run` returns RUN_ROUTED, with the bank in `missing`, before it starts on each bank */
    WATCH_GUESSES /* a short step also guesses the next bank's picks, if the device can */
} Watch;

/* One slot of a device's kernel table. */
typedef struct KernelSlot {
    const char *name; /* <op>_<format>_<isa> */
    bool used;        /* whether this device has run it since it was opened */
} KernelSlot;

typedef struct DeviceApi DeviceApi;

/* The first member of each device's own struct. */
typedef struct Device {
    const DeviceApi *api;
} Device;

struct DeviceApi {
    uint32_t abi;
    const char *name;

    /* Fails with ERROR_DEVICE, saying why, if this machine cannot run the device. */
    bool (*probe)(uint32_t card, DeviceInfo *info, Error *error);

    /* Allocates nothing that lasts. A format, op or parameter that the device lacks is ERROR_UNSUPPORTED. */
    bool (*measure)(const Program *program, const DeviceConfig *config, DeviceNeeds *needs, Error *error);
    /* The room that a matrix takes. A record in the pool is its matrices back to back: an expert's parts,
     * or a streamed layer's projections in the program's order. */
    uint64_t (*packed_bytes)(const Matrix *matrix);

    /* Locks or unlocks memory that steps' embeddings will come from, or results go to, so that they move
     * faster. It is only a hint, and a device may lack it. */
    void (*pin)(void *memory, size_t bytes, bool pinned);

    /* Compiles `program`, which outlives the device, and loads every weight but the routed experts. */
    Device *(*open)(const Program *program, const DeviceConfig *config, Error *error);
    void (*close)(Device *device);
    /* Lists every slot of the open variant. Returns how many. */
    size_t (*kernels)(const Device *device, KernelSlot *slots, size_t capacity);

    /* The room that one expert of `bank` takes in the pool: a multiple of the alignment the device needs. */
    uint64_t (*expert_bytes)(const Device *device, uint32_t bank);
    /* Allocates the pool, with every expert at NO_SLOT. Called once, before the first step. */
    bool (*reserve_experts)(Device *device, uint64_t bytes, Error *error);
    /* Sets entries of the slot table, reading each expert that gets an offset from its file. The caller
     * first clears any expert whose room it reuses. On failure all of `slots` are left at NO_SLOT. */
    bool (*place_experts)(Device *device, const ExpertSlot *slots, size_t count, Error *error);

    /* Paging, for a caller that does the reading. Other threads may pack while a step runs, into room that
     * nothing is mapped to. Mapping only sets the table's entries. */
    bool (*pack)(Device *device, const PackJob *job, Error *error);
    void (*map_experts)(Device *device, const ExpertSlot *slots, size_t count);
    /* After reserve_experts, extends the pool by RAM that the kernels can read. A GPU that lacks this reads
     * nothing in RAM: it pages its experts from disk, streams no layers, and has the host read its row
     * tables. */
    bool (*extend_pool)(Device *device, uint64_t bytes, Error *error);
    /* On a GPU, between steps: copies a record within the pool, ahead of the next step. */
    bool (*copy_expert)(Device *device, uint32_t bank, uint64_t to, uint64_t from, Error *error);
    /* On a CPU, before the step reaches that layer. */
    void (*map_layer)(Device *device, uint32_t layer, uint64_t offset);
    /* Between steps. */
    void (*watch)(Device *device, Watch watch);
    /* After RUN_ROUTED for that bank, or as WATCH_AFTERWARDS says. */
    void (*routing)(Device *device, uint32_t bank, Routing *routing);

    /* Starts a step at its first layer, dropping an unfinished one. `step` stays valid until the last `read`.
     */
    bool (*begin)(Device *device, const Step *step, Error *error);
    /* Runs one segment: from where the step stands to the start of `end_layer`. RUN_PENDING means that it
     * has finished with every routed expert that has a slot and needs `missing`. The caller places one or
     * more of those, evicting any others, and calls again. Neither cut changes a bit of the result.
     * The work may still be in flight on return; `read` and `finish` wait for it. */
    RunStatus (*run)(Device *device, uint32_t end_layer, MissingExperts *missing, Error *error);
    bool (*finish)(Device *device, Error *error);
    /* After the last layer, copies rows of a tapped value. Rows of a selected value count from 0. */
    bool (*read)(Device *device, ValueId value, uint32_t first_row, uint32_t rows, void *out, Error *error);

    /* In place of `finish`, for a step of one selected decode row for each of at most DECODE_TILE sequences,
     * with every expert resident. Queues `next`, which has the same shape and becomes the step in hand, with
     * the tokens that draw_from_candidates gives, or without a top_k spread_draw. Returns those once the
     * earlier step is complete. A sequence whose token is DRAW_UNDECIDED keeps its recurrent state. A device
     * may lack this. */
    bool (*follow)(Device *device, const Step *next, const Draw *draws, int32_t *tokens, Error *error);
    /* After that, copies a row of the earlier step's program_top, or of its input if the draw is undecided.
     */
    void (*read_earlier)(Device *device, ValueId value, uint32_t row, void *out);

    /* A GPU's way to make OP_SUM without the host, before the first step. Every rank's `invite` must succeed,
     * and the first gives it a ticket to fill in. They then all join with that, or if one cannot, leave again
     * with NULL. */
    bool (*invite)(Device *device, Ticket *ticket, Error *error);
    bool (*join)(Device *device, const Ticket *ticket, uint32_t rank, uint32_t count, Error *error);

    /* Between steps: adds the cost of later ones to `profile`, until it is given NULL. A device may lack
     * this. */
    void (*profile)(Device *device, Profile *profile);

    /* State is moved between steps, a unit at a time: all that the program's states of one kind keep in one
     * page or slot. Saved bytes mean the same to any device of this name and variant, with this program,
     * whatever its limits. */
    uint64_t (*state_bytes)(const Device *device, StateKind kind);
    bool (*copy_state)(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error);
    bool (*save_state)(Device *device, StateKind kind, uint32_t unit, void *out, Error *error);
    bool (*load_state)(Device *device, StateKind kind, uint32_t unit, const void *bytes, Error *error);
};

const DeviceApi *reference_device(void);
const DeviceApi *cpu_device(void);
const DeviceApi *webgpu_device(void); /* part of a browser's build, and otherwise a plug-in */

/* The one symbol that a plug-in exports. */
typedef const DeviceApi *DevicePluginEntry(void);
#define DEVICE_PLUGIN_ENTRY "weir_device_plugin"
