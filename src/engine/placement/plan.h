/* Decides where a model runs and with what limits, before anything is allocated. */
#pragma once

#include "device/device.h"
#include "models/model.h"
#include "weir.h"

typedef struct Plan {
    const DeviceApi *api;
    DeviceInfo machine;
    DeviceConfig config;
    uint32_t prefill_chunk;
    bool recurrent;        /* the slots past one for each sequence then hold the prefix cache's snapshots */
    bool decode_always;    /* prompts take the decode kernels too */
    uint64_t host_context; /* the RAM that the prefix cache may take beside the device's */
    uint64_t ram_bytes, vram_bytes; /* the most that the open model takes, all told */
} Plan;

/* `plan->config` borrows `options->kernels`. */
bool plan_make(const Model *model, const weir_model_options *options, Plan *plan, Error *error);
