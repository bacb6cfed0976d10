/* The objects behind weir.h. */
#pragma once

#include <stdatomic.h>

#include "decode/canvas.h"
#include "decode/draft/length.h"
#include "decode/draft/ngram.h"
#include "engine/draft_model.h"
#include "engine/placement/pager.h"
#include "engine/ranks/split.h"
#include "engine/reply/generation.h"
#include "engine/turns.h"
#include "engine/vision/vision.h"
#include "state/sequence.h"

/* The step in the making. Its arrays are as long as the plan's limits. */
typedef struct Batch {
    Step step;
    int32_t *tokens;
    float *embeddings; /* if the model can see */
    int32_t *words;    /* if the program reads them: each sequence's, after LONGEST_NGRAM earlier ones */
    Position *positions;
    StepSequence *sequences;
    weir_session **owners; /* of the sequences; NULL for one whose row in flight is of no use */
    uint32_t *selected;
    bool in_flight; /* it follows the last one that was delivered, and the device may still be running it */
    double started;
} Batch;

/* Sums over rounds of one session alone. */
typedef struct DraftTimes {
    uint64_t rounds;
    double proposing, verifying; /* seconds */
} DraftTimes;

typedef struct Drafting {
    uint32_t most_copied, most_modelled; /* tokens in a round; 0 is off */
    bool fixed;                          /* always that many, whether or not it pays */
    uint32_t least_match;
    Checkpoint *companion; /* holds the drafter in the model's program, unless that is the model's own */
    DraftModel small;
    DraftRecord copies, models;
    uint32_t model_rounds;
    DraftRecord *timed;            /* the record that the step in the making is a fair sample for, or NULL */
    double proposing;              /* seconds of that step */
    DraftTimes times[DECODE_TILE]; /* by the length of the draft */
} Drafting;

typedef struct Following {
    uint64_t from; /* no step before this one is followed */
    uint64_t draws, undecided;
} Following;

struct weir_model {
    weir_model_info info;
    Log log;
    Arena arena;
    Checkpoint *checkpoint;
    Model model;
    Split split;

    weir_kv_dtype kv_dtype;
    float yarn_factor;
    Voice voice;
    Vision *vision;
    Plan plan;

    pthread_mutex_t brief_lock; /* for these three, which must not wait for a step */
    weir_model_stats stats;
    bool *slot_taken;       /* [plan.config.max_sequences]: one for each open session */
    weir_session *arrivals; /* enrolled, oldest first, but not yet among `sessions` */

    Turns lock; /* held for all below, and for an enrolled session's fields but `cancelled` and `shown` */
    Pager *pager;
    Device *device;
    Cache cache;
    weir_session **sessions; /* the enrolled ones, in the order that they came */
    uint32_t session_count;
    Batch batch;
    float *logits;            /* one row, or a diffusion model's block of them */
    uint32_t diffusion_steps; /* or 0 */
    int32_t mask_token;
    Drafting drafting;
    uint64_t steps;
    Following following;
    double decode_credit; /* seconds that replies may have to themselves before a long prompt goes on */
    uint64_t prefilled_tokens, cached_tokens, generated_tokens, drafted_tokens, accepted_tokens;
};

static inline const Program *model_whole_program(const weir_model *m) {
    return m->split.ranks ? &m->split.whole : &m->model.program;
}

typedef enum Phase {
    PHASE_IDLE,
    PHASE_RUNNING, /* it waits for pages while its sequence is not attached */
    PHASE_DONE,
    PHASE_FAILED /* `error` has yet to be reported */
} Phase;

/* The places in a prompt where recurrent state is worth a snapshot. Zero is none. */
typedef struct Landmarks {
    uint32_t history;    /* before the assistant's header: the next turn starts with this much */
    uint32_t system_end; /* before the second turn */
    uint32_t parting;    /* where another prompt, cached or waiting, goes a different way */
    uint32_t media_end;  /* after the last image: another question about it starts with this much */
    int32_t turn_token;  /* the token that starts every turn, or -1 */
} Landmarks;

/* A diffusion model's reply. A round is the tokens that are noise together, of which a canvas is one block.
 */
typedef struct Denoising {
    Canvas canvas;
    bool begun;                /* the canvas */
    uint32_t round_end, steps; /* the latter for each of its blocks */
    uint32_t settled;          /* for BD3LM, the tokens whose keys and values its pages hold */
} Denoising;

struct weir_session {
    weir_model *model;
    bool enrolled; /* steps may touch it. Only its owner's thread uses this */
    weir_session *next_arrival;
    Sequence sequence;
    Scene scene;
    Generation *generation; /* of the latest reply, unless it has been fed since */

    Phase phase;
    Error error;
    atomic_bool cancelled;
    bool priming;  /* it ends with the prompt */
    bool admitted; /* this reply has been attached before */
    Landmarks landmarks;
    Denoising denoising;
    Ngrams ngrams; /* of this reply */
    Copy copy;     /* what this step could have drafted */
    bool modelled; /* its draft is a model's instead */
    float *hidden; /* for MTP, the model's after `hidden_at` tokens; or NULL */
    uint32_t hidden_at;
    uint32_t kept_rows; /* of the step in hand */
    bool sampled;       /* in that step */
    uint64_t served_at; /* the last step that read part of its prompt */
    uint32_t unread;    /* tokens generated since its owner last pulled */
    bool forced;        /* by a benchmark, to take tokens from `forcing` in place of the sampled ones */
    Random forcing;
    weir_event progress; /* the counts and times so far */

    weir_event shown; /* what the caller holds */
};

/* A session whose owner has stopped pulling gets no further ahead than this. */
enum { MAX_UNREAD_TOKENS = 32 };

static inline bool session_wants_rows(const weir_session *s) {
    return s->phase == PHASE_RUNNING && s->unread < MAX_UNREAD_TOKENS && !atomic_load(&s->cancelled);
}

/* model.c */

/* The two halves of opening a model that serves another, and has no tower: the first plans, and loads
 * nothing. */
weir_model *model_prepare(const char *name, const weir_model_options *options, Error *error);
bool model_load(weir_model *model, Error *error);

/* roster.c */

/* Gives the session a recurrent slot, which is what limits their number. */
bool roster_take_slot(weir_model *model, uint32_t *slot, Error *error);
void roster_free_slot(weir_model *model, uint32_t slot);
/* Lets the next step see a session, without waiting for the one that is running. */
void roster_enrol(weir_session *session);

void model_lock(weir_model *model);
void model_unlock(weir_model *model);
/* These two need the lock. Unlocking publishes too. */
void roster_withdraw(weir_session *session);
void roster_publish_stats(weir_model *model);

/* prefix_cache.c */

bool prefix_cache_open(weir_model *model, const char *file, Error *error);
void prefix_cache_close(weir_model *model);

/* prompt.c */

/* The prompt of a reply, or unless `whole` the start that it will have once a user has added any message. The
 * caller frees `prompt->tokens` and the scene, whatever the outcome. */
bool model_prompt(const weir_model *model, const weir_conversation *conversation, bool whole, Prompt *prompt,
                  Scene *scene, Error *error);

/* session.c */

bool session_start(weir_session *session, const Prompt *prompt, const weir_conversation *conversation,
                   const weir_generate_options *options, Error *error);

/* The rest are called with the lock held. */

int32_t session_forced_token(const weir_session *session, Random *random);
/* This may finish the generation, but leaves the session running until its state has caught up. */
bool session_take_token(weir_session *session, int32_t token, Error *error);
/* `finish` counts only if the generation has none yet. */
void session_finish(weir_session *session, weir_finish finish);
void session_fail(weir_session *session, const Error *error);
/* Leaves its state to the cache, with a snapshot to go on from. */
void session_release(weir_session *session);

/* landmarks.c */

Landmarks landmarks_of(const Voice *voice, const Prompt *prompt, const Scene *scene);
/* How many of its next `rows` tokens a session can compute before it pauses for a snapshot. */
uint32_t landmarks_rows(const weir_session *session, uint32_t rows);
/* Takes a snapshot if the session has reached a place for one. */
void landmarks_visit(weir_session *session);

/* drafting.c */

/* Opens the checkpoint that the options name, if it is to be part of the model's program. */
bool drafting_find(Drafting *drafting, const weir_model_options *options, Error *error);
/* Once the model is read. Leaves any small model to be loaded. */
bool drafting_open(weir_model *model, const weir_model_options *options, Error *error);
void drafting_close(weir_model *model);
/* Writes a draft after the session's tokens, without counting it among them, and returns its length. */
uint32_t drafting_propose(weir_session *session, uint32_t decoders);
/* Whether it would be better off with a draft than with another plain step. */
bool drafting_is_due(weir_session *session, uint32_t decoders);
/* After each round of decoding, with a draft or without. `row` is the selected one that gave the newest
 * token. */
void drafting_note(weir_session *session, uint32_t row, uint32_t accepted, uint32_t drafted);
/* After each step. `rows` is 0 unless it decoded one session and did nothing else. */
void drafting_note_step(weir_model *model, uint32_t rows, double seconds);

/* diffusion.c */

bool diffusion_open(weir_model *model, const weir_model_options *options, Error *error);
/* For a reply that is about to start. */
bool diffusion_start(const weir_model *model, const Generation *generation, Denoising *denoising,
                     Error *error);
/* The cache indices that a session's next step may write are below this. */
uint32_t diffusion_reach(const weir_session *session);
/* Runs a denoising step for one of the sessions that are ready for it. */
void diffusion_step(weir_model *model);
/* As scheduler_score, for a masked model. */
bool diffusion_score(weir_session *session, uint32_t first, ValueId value, float *out, Error *error);

/* pictures.c */

/* How many of its next `rows` tokens a session can compute before it comes to an image that is not encoded,
 * or to either end of a block. */
uint32_t pictures_rows(weir_session *session, uint32_t rows);
/* If it has come to an image whose rows see each other, how many are left. A step takes all or none. */
uint32_t pictures_block_rows(const weir_session *session);
/* Refuses a scene that is damaged, or that has a block too large for a step. */
bool pictures_check(const weir_model *model, const Scene *scene, Error *error);
/* Points the step's rows for the session's next tokens at their embeddings, where they are an image's. */
void pictures_fill(weir_session *session, uint32_t first_row, uint32_t rows);
/* Encodes a piece of the image that a session has come to. */
bool pictures_encode(weir_session *session, Error *error);
/* The session to do that for next, or NULL. */
weir_session *pictures_next_waiting(weir_model *model);

/* admission.c */

/* Negative when the attached sequences' tokens need more pages than there are. */
int64_t admission_spare_pages(const weir_model *model);
/* Leaves every attached session with room for its tokens, and attaches the waiting ones that fit. */
void admission_update(weir_model *model);
/* The same for one session, at the cost of any other. It restores no more than `limit` tokens. */
bool admission_force(weir_session *session, uint32_t limit, Error *error);

/* follow.c */

/* Waits for the step in hand. If another can follow it, that one is queued first, and the batch becomes it.
 */
bool follow_or_finish(weir_model *model, Error *error);
void follow_log_totals(const weir_model *model);

/* scheduler.c */

bool scheduler_open(weir_model *model, Error *error);
/* Runs one step for every session that has work. Failures end up in the sessions. */
void scheduler_step(weir_model *model);
/* Delivers any step that is in flight. Whatever else moves a session's state calls this first. */
void scheduler_land(weir_model *model);
/* Computes the session's outstanding tokens alone, and writes a value of those from `first` on. */
bool scheduler_score(weir_model *model, weir_session *session, uint32_t first, ValueId value, float *out,
                     Error *error);
