/* What the library says of a model without loading its weights. If a call fails, weir_last_error says why. */
#pragma once

#include "protocol/listing.h"
#include "weir.h"

/* The plan that these options would get. */
typedef struct Fit {
    bool cramped; /* a faster route lacks only memory */
    uint32_t context;
    uint64_t spare_ram; /* of the budget */
} Fit;

weir_status preview_fit(const char *source, const weir_model_options *how, Fit *fit);
/* Fills in what the files say: all but the name, the times, the context and the memory. */
weir_status preview_card(const char *source, const weir_model_options *how, Card *card);
