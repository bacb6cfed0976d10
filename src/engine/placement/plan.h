/* Decides where a model runs and with what limits, before anything is allocated. */
#pragma once

#include "device/device.h"
#include "models/model.h"
#include "weir.h"

/* On each device, a route keeps less in the device's memory than the one before. */
typedef enum Route {
    ROUTE_GPU_RESIDENT,
    ROUTE_GPU_PAGED,    /* the GPU caches routed experts, and reads the others from RAM */
    ROUTE_GPU_STREAMED, /* it reads some layers from RAM too */
    ROUTE_CPU_RESIDENT,
    ROUTE_CPU_PAGED,    /* RAM caches routed experts, and the others are read from disk */
    ROUTE_CPU_STREAMED, /* as are some layers, for every step */
    ROUTE_COUNT
} Route;

typedef enum Tier { TIER_VRAM, TIER_RAM, TIER_DISK, TIER_COUNT } Tier;

typedef enum Part {
    PART_WEIGHTS,
    PART_EXPERTS,
    PART_CONTEXT, /* keys, values, and recurrent states with their snapshots */
    PART_PREFIX_CACHE,
    PART_SCRATCH,
    PART_PROCESS, /* code, the tokenizer, sessions, drivers and a draft model */
    PART_VISION,  /* the tower, its scratch, and media in flight */
    PART_COUNT
} Part;

/* What a vision tower takes on each device. It has no `vram` if the GPU cannot run it. */
typedef struct TowerBytes {
    uint64_t ram;
    uint64_t vram, ram_beside;
} TowerBytes;

/* The bytes that other models take out of the same budgets. */
typedef struct Companions {
    TowerBytes tower;
    uint64_t drafter_ram, drafter_vram;
} Companions;

typedef struct Plan {
    const DeviceApi *api;
    DeviceInfo machine;
    DeviceConfig config;
    uint32_t prefill_chunk;
    bool recurrent;        /* the slots past one for each sequence then hold the prefix cache's snapshots */
    bool decode_always;    /* prompts take the decode kernels too */
    uint64_t host_context; /* the RAM that the prefix cache may take beside the device's */
    uint64_t media_live;   /* the same for media in flight; 0 if there is no room for a vision tower */
    uint64_t ram_bytes, vram_bytes; /* the most that the open model takes, all told */

    Route route;
    uint64_t bytes[TIER_COUNT][PART_COUNT]; /* on disk: what is read from there as it is needed */
    uint64_t streamed_bytes;                /* of all streamed layers */
    uint64_t layer_frame_bytes;             /* room for the largest of them */
    uint32_t host_banks;                    /* this many first banks never enter a GPU's memory */
    bool holds_ngrams;                      /* their tables are in RAM */
    weir_io io;
    const char *expert_state;
} Plan;

static inline bool route_on_gpu(Route route) {
    return route < ROUTE_CPU_RESIDENT;
}

/* Whether it is on a GPU that has RAM as a tier below its own memory. */
static inline bool plan_spills(const Plan *plan) {
    return route_on_gpu(plan->route) && plan->api->extend_pool;
}

/* Builds the model as the options ask, or only its outline. `drafter` is NULL, or as drafter_find gave it. */
bool model_read(const Checkpoint *checkpoint, const Checkpoint *drafter, const weir_model_options *options,
                bool outline, Model *model, Error *error);

/* Chooses the route, and logs it in one line. The plan borrows `options->kernels` and `expert_state`. */
bool plan_make(const Model *model, Companions companions, const weir_model_options *options, Plan *plan,
               Error *error);

/* The memory that the options leave for a model: the GPU's if there is one to use, or else RAM. */
bool plan_budget(const weir_model_options *options, uint64_t *bytes, Error *error);
/* The name of its kernel set. */
const char *plan_kernels(const Plan *plan);
