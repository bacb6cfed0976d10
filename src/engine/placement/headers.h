/* Looking at a model without downloading it. Names are as for weir_model_open. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "weir.h"

typedef struct Offer {
    const char *name;  /* what weir_model_open takes */
    const char *file;  /* NULL, or the `file` that it also needs */
    const char *quant; /* NULL for safetensors, or for a file whose name does not say */
    uint64_t bytes;
    bool stored;
} Offer;

/* The models that a name could mean, in the store's order of preference: exactly one for a path, a QUANT or a
 * `file`, and never none. The first is what weir_model_open would take, so stored ones lead. */
bool headers_offers(const char *name, const weir_store_options *store, const char *file, Arena *arena,
                    Offer **offers, size_t *count, Error *error);

/* As api_open_checkpoint, but a model that is not stored is read by ranged requests, and only its settings
 * and its list of tensors can be used. `*stored` says which. checkpoint_close frees it all. */
Checkpoint *headers_open(const char *name, const weir_store_options *store, const char *file, bool *stored,
                         Error *error);
