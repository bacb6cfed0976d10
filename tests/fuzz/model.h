#pragma once

#include "fuzz/fuzz.h"
#include "weir.h"

/* Files are filled up to this with zeros, so that a header alone makes a model. */
enum { MODEL_FILE_BYTES = 4 << 20 };

/* Opens a model, and if that works runs a few tokens through it. */
static inline void try_model(const char *path, bool lossless) {
    weir_model_options options = {sizeof options,
                                  .device = WEIR_DEVICE_CPU,
                                  .numerics = lossless ? WEIR_NUMERICS_LOSSLESS : WEIR_NUMERICS_FAST,
                                  .threads = 1,
                                  .max_context = 64,
                                  .max_sessions = 1,
                                  .ram = 256 << 20};
    weir_model *model;
    weir_session *session;
    if (weir_model_open(path, &options, &model)) return;
    float *logits = calloc(weir_model_get_info(model)->vocabulary, 3 * sizeof *logits);
    if (logits && weir_session_open(model, &session) == WEIR_OK) {
        weir_session_feed(session, (int32_t[]){0, 1, 2}, 3, logits);
        weir_session_close(session);
    }
    free(logits);
    weir_model_close(model);
}
