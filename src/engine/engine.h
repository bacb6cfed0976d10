/* The objects behind weir.h. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "engine/placement/pager.h"
#include "engine/reply/generation.h"
#include "state/sequence.h"

/* The step in the making. Its arrays are as long as the plan's limits. */
typedef struct Batch {
    Step step;
    int32_t *tokens;
    Position *positions;
    StepSequence *sequences;
    weir_session **owners; /* of the sequences */
    uint32_t *selected;
} Batch;

struct weir_model {
    weir_model_info info;
    Arena arena;
    Checkpoint *checkpoint;
    Model model;
    Voice voice;

    Plan plan;
    pthread_mutex_t lock; /* held for all below, and for every session's fields but `cancelled` and `shown` */
    Pager *pager;
    Device *device;
    PagePool pages;
    weir_session **sessions; /* [plan.config.max_sequences]; NULL where free */
    Batch batch;
    float *logits; /* one row */
};

typedef enum Phase {
    PHASE_IDLE,
    PHASE_PREFILL,
    PHASE_DECODE,
    PHASE_DONE,
    PHASE_FAILED /* `error` has yet to be reported */
} Phase;

struct weir_session {
    weir_model *model;
    uint32_t index; /* in the model's list */
    Sequence sequence;
    Generation *generation;

    Phase phase;
    Error error;
    atomic_bool cancelled;
    uint32_t snapshot_at; /* prefill pauses here to take one */
    uint32_t unread;      /* tokens generated since its owner last pulled */
    Random *forced;       /* a benchmark's tokens, which replace the sampled ones */
    weir_event progress;  /* the counts and times so far */

    weir_event shown; /* what the caller holds */
};

/* session.c */

bool session_start(weir_session *session, const Prompt *prompt, const weir_conversation *conversation,
                   const weir_generate_options *options, Error *error);
/* These three are called with the lock held. */
void session_take_token(weir_session *session, int32_t token);
void session_finish(weir_session *session, weir_finish finish);
void session_fail(weir_session *session, const Error *error);

/* scheduler.c: all but the first are called with the lock held. */

bool scheduler_open(weir_model *model, Error *error);
/* Runs one step for `leader` and every other session that has work. Failures end up in the sessions. */
void scheduler_step(weir_model *model, weir_session *leader);
/* Computes the session's outstanding tokens alone, and writes the logits of those from `first` on. */
bool scheduler_score(weir_model *model, weir_session *session, uint32_t first, float *logits, Error *error);
