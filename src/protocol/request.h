/* What a client asks for, whichever protocol it spoke. */
#pragma once

#include "protocol/failure.h"
#include "protocol/wire.h"
#include "weir.h"

enum {
    REQUEST_MAX_CHOICES = 128,
    REQUEST_MAX_STOPS = 64,
    REQUEST_MAX_TOOLS = 4096,
    REQUEST_MAX_TEXTS = 16384,
    REQUEST_MAX_NAME = 512,      /* bytes of a model's or a tool's name, or of a stop string */
    REQUEST_MAX_SCHEMA = 1 << 20 /* bytes; masks for a larger one would slow every other request's step */
};

/* What a server's flags may set, and a request then override. */
typedef struct Preferences {
    weir_conversation_options chat;
    weir_generate_options reply; /* but for `sampling` */
    weir_sampling sampling;      /* NAN, or TOP_K_UNSET, leaves the choice to the model */
} Preferences;

#define TOP_K_UNSET UINT32_MAX

/* Preferences that choose nothing. */
Preferences preferences_none(void);
weir_sampling preferences_sampling(const Preferences *preferences, const weir_model *model);

/* A text to continue without a template, or tokens. */
typedef struct Prompt {
    Str text;
    const int32_t *tokens; /* NULL for a text */
    size_t count;
} Prompt;

typedef struct Tool {
    Str flat_name;   /* what the model calls it */
    Str space, name; /* what the client does; the namespace is usually absent */
    bool custom;     /* takes free text, which the model writes as the one argument, "input" */
} Tool;

/* The message that is being read. Protocols spread one over several blocks or items. */
typedef struct Turn {
    bool open;
    weir_message message;
    Buffer text, reasoning;
    Buffer calls; /* of weir_call */
    Buffer media;
} Turn;

/* Texts to turn into vectors. */
typedef struct Embedding {
    weir_text *texts;
    size_t count;
    uint32_t dimensions;
    bool truncate, base64;
} Embedding;

enum { MOST_QUESTIONS = 64, MOST_ANSWERS = 26 };

/* A question whose answers are labelled with letters. */
typedef struct Question {
    enum { QUESTION_YES_NO, QUESTION_CHOICE, QUESTION_SCORE } kind;
    Str id;
    const Json *body, *criteria;
    uint32_t answers;
    double probabilities[MOST_ANSWERS]; /* for the server to fill in */
} Question;

typedef struct Request {
    Arena arena;
    const Json *body;
    Failure failure;

    Str model;
    bool stream;
    Preferences how;
    /* With both, the prompts are for a model without a chat template. With neither, nothing is generated. */
    weir_conversation *conversation;
    bool has_images; /* or videos, or sounds */
    Prompt *prompts;
    size_t prompt_count;
    uint32_t samples; /* replies to each prompt */
    Tool *tools;
    size_t tool_count, tool_capacity;
    Embedding embedding;
    Question *questions;
    size_t question_count;
    uint32_t noise_samples; /* for each of them, if the model starts from noise */
    double keep_seconds;    /* that the model should stay loaded afterwards */

    /* Which members to blame for what the library refuses. */
    const char *prompt_field;
    char output_field[64];

    /* Choices about the reply's shape that only some protocols have. */
    bool stream_usage, echo, reasoning_summary;

    Turn turn;
    size_t message_count, offered_tools; /* so far */
} Request;

typedef struct Protocol Protocol;

/* On failure, see `request->failure`. Free the request either way. */
bool request_read(Request *request, const Protocol *protocol, Str body, const Preferences *defaults);
void request_free(Request *request);

static inline weir_text text_of_str(Str s) {
    return (weir_text){s.data, s.size};
}

static inline Str str_of_text(weir_text text) {
    return (Str){text.data, text.size};
}
