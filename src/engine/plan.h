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
    bool recurrent;     /* each session then takes two slots: its state and its snapshot */
    bool decode_always; /* prompts take the decode kernels too */
} Plan;

/* `plan->config` borrows `options->kernels`. */
bool plan_make(const Model *model, const weir_model_options *options, Plan *plan, Error *error);
