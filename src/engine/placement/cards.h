/* Which GPU a model uses. */
#pragma once

#include "device/device.h"
#include "weir.h"

enum { MOST_CARDS = 64 };

typedef struct Cards {
    uint32_t count, numbers[MOST_CARDS];
} Cards;

/* Reads weir_model_options.gpus. NULL names none. */
bool cards_parse(const char *text, Cards *cards, Error *error);

/* Whether the options leave a GPU any part. */
static inline bool cards_allowed(const weir_model_options *options) {
    return options->numerics != WEIR_NUMERICS_LOSSLESS && options->device != WEIR_DEVICE_CPU;
}

/* Whether to look for it unasked. */
bool cards_try_webgpu(void);

/* The plug-in that the options call for, even if it fails to probe the first card that they name. */
bool cards_probe(const weir_model_options *options, const DeviceApi **api, DeviceInfo *info, Error *error);
