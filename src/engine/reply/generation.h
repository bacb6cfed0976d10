/* One reply, from rows of logits to events. It knows nothing of sessions or steps. */
#pragma once

#include "device/device.h"
#include "engine/reply/voice.h"
#include "models/model.h"

typedef struct Generation Generation;

/* `conversation` is NULL for bare tokens. It keeps pointers to `voice` alone. This can take a while, so it is
 * called without the model's lock; the other calls have it. */
Generation *generation_open(const Voice *voice, const weir_conversation *conversation, const Prompt *prompt,
                            const weir_generate_options *options, Error *error);
void generation_close(Generation *generation);

/* A selected row of the step that has just run. */
typedef struct LogitRow {
    Device *device;
    const Model *model;
    uint32_t row;
    float *room;   /* for all of its logits */
    bool followed; /* the device has gone on to the next step */
    int32_t drawn; /* and then, with this token or DRAW_UNDECIDED */
} LogitRow;

/* Describes the draw that generation_choose will make, if that needs nothing from the host and is not sure
 * to be the last. */
bool generation_foresee(const Generation *generation, Draw *draw);
bool generation_choose(Generation *generation, const LogitRow *row, int32_t *token, Error *error);
/* Takes the next token, which a benchmark may have changed. It may finish the reply. */
bool generation_accept(Generation *generation, int32_t token, Error *error);
/* Finishes it from outside: the context is full, or it is cancelled. */
bool generation_end(Generation *generation, weir_finish finish, Error *error);
weir_finish generation_finish(const Generation *generation);

/* For a diffusion model, which draws its tokens otherwise. */
bool generation_weighs_labels(const Generation *generation);
uint32_t generation_tokens_left(const Generation *generation); /* about UINT32_MAX without a limit */
uint64_t generation_seed(const Generation *generation);
float generation_temperature(const Generation *generation);

/* Whether text or a call waits to be shown. */
bool generation_has_event(const Generation *generation);
/* Sets the event's kind and text, taking what waits first, or else PROGRESS or DONE. Also sets its finish,
 * reasoning_tokens, calls, stop_index and logprobs. What they point to stays as it is until the next call of
 * this function, though other threads' steps add tokens meanwhile. */
void generation_next_event(Generation *generation, weir_event *event);
