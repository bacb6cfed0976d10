/* Gathers the library's events into blocks, and has the protocol write them as they come or at the end. */
#pragma once

#include "protocol/request.h"

/* Part of a reply's log-probabilities: for each token, its own and then its likeliest rivals'. */
typedef struct Scores {
    size_t first, end; /* in tokens of the reply */
} Scores;

typedef enum BlockKind { BLOCK_REASONING, BLOCK_TEXT, BLOCK_CALL } BlockKind;

enum { ID_SIZE = 25 };

/* A run of reasoning or of text, or one tool call. */
typedef struct Block {
    BlockKind kind;
    uint32_t index;      /* among its choice's blocks */
    uint32_t call_index; /* among its calls */
    char id[ID_SIZE];    /* unique; protocols put their own prefixes before it */
    Str name;            /* of a call's tool */
    Buffer text;         /* a call's arguments */
    Scores scores;
    bool cut; /* by a limit on the reply's length */
} Block;

typedef enum Ending { ENDING_TURN, ENDING_STOP, ENDING_CALLS, ENDING_LENGTH, ENDING_CONTEXT } Ending;

typedef struct Choice {
    uint32_t index;
    Block *blocks;
    size_t block_count, block_capacity;
    uint32_t calls;
    Scores scores;
    Ending ending;
    Str stop; /* with ENDING_STOP */
} Choice;

/* Summed over the choices, counting each prompt once. */
typedef struct Usage {
    uint32_t prompt, cached, generated,
        reasoning; /* tokens; the cached and reasoning ones are counted twice */
    uint32_t drafted, accepted;
    double prefill_seconds, decode_seconds;
} Usage;

typedef struct Reply {
    const Protocol *protocol;
    const Request *request;
    const weir_model *model; /* the caller sets it before the first event */
    Buffer out;              /* what the protocol has written; the caller may take from it */
    Arena arena;

    Str model_name;
    char id[ID_SIZE];
    double created; /* by the calendar */
    double started, load_seconds;
    bool begun;        /* the stream */
    uint32_t sequence; /* of events, for the protocols that number them */
    size_t position;   /* for the protocols that keep a place in the text from one delta to the next */

    Choice *choices;
    uint32_t choice_count, current; /* they are generated one after another */
    Usage usage;                    /* the caller may set `prompt` before any event gives it */
    Usage finished;                 /* of the choices before the current one */
    Buffer scores;                  /* of weir_scored_token */

    const float *vectors; /* [embedding.count][vector_width] */
    uint32_t vector_width;
} Reply;

bool reply_open(Reply *reply, const Protocol *protocol, const Request *request, Str model_name);
void reply_close(Reply *reply);

/* WEIR_EVENT_DONE moves on to the next choice. These two return false when memory ran out. */
bool reply_add(Reply *reply, const weir_event *event);
bool reply_end(Reply *reply);
/* For streams only. Each begins the stream if nothing has yet. */
void reply_beat(Reply *reply);
void reply_abort(Reply *reply, const Failure *failure);

/* For protocols. */

/* The block that more text may still go to, or NULL. */
const Block *reply_open_block(const Reply *reply);
/* The token's own score, followed by `top_logprobs` more. */
const weir_scored_token *reply_scores(const Reply *reply, size_t token);
/* A list of {"token", "logprob", "bytes", "top_logprobs"}, which OpenAI and Ollama share. */
void reply_write_scores(Reply *reply, Scores scores);
/* All of the choice's blocks of one kind, as one string. */
void reply_write_text(Reply *reply, const Choice *choice, BlockKind kind);
bool choice_has(const Choice *choice, BlockKind kind);
/* A call's arguments, or NULL if they are not a whole object. */
const Json *reply_arguments(Reply *reply, const Block *call);

static inline bool ending_is_cut(Ending ending) {
    return ending == ENDING_LENGTH || ending == ENDING_CONTEXT;
}
