/* A wire format: how it reads a request, and how it writes the reply that reply.c puts together. */
#pragma once

#include "protocol/field.h"
#include "protocol/reply.h"

/* Writes the body of a refusal. */
typedef void WriteFailure(Buffer *out, const Failure *failure);

struct Protocol {
    void (*read)(Request *request, const Field *body);
    WriteFailure *refuse;
    void (*whole)(Reply *reply); /* the body of a reply that is not streamed, once it is complete */

    /* A stream, in order. Those that a protocol has no use for are NULL. */
    const char *stream_type;
    void (*begin)(Reply *reply);
    void (*open)(Reply *reply, const Block *block);
    void (*delta)(Reply *reply, const Block *block, Str text, Scores scores);
    void (*close)(Reply *reply, const Block *block);
    void (*finish)(Reply *reply, const Choice *choice, Scores scores); /* with the ones that no delta had */
    void (*end)(Reply *reply);

    /* At any point after `begin`. */
    void (*beat)(Reply *reply);                          /* breaks a silence, and adds nothing to the reply */
    void (*abort)(Reply *reply, const Failure *failure); /* in place of `end` */
    bool streams_overflow; /* reports a prompt that is too long by `abort`, not by its status */
};

extern const Protocol protocol_chat_completions, protocol_completions, protocol_responses;
extern const Protocol protocol_messages, protocol_count_tokens;
extern const Protocol protocol_ollama_chat, protocol_ollama_generate, protocol_ollama_show,
    protocol_ollama_pull;
extern const Protocol protocol_embeddings, protocol_ollama_embed, protocol_ollama_embeddings;

extern const Protocol protocol_decisions;

WriteFailure openai_refuse, anthropic_refuse, ollama_refuse;

#define TYPE_EVENT_STREAM "text/event-stream"
#define TYPE_JSON_LINES "application/x-ndjson"

/* ollama.c: a line of protocol_ollama_pull's stream. */
void ollama_write_progress(Reply *reply, const char *what, uint64_t done, uint64_t total);

/* decisions.c. Makes the request's conversation one that asks this question, and breaks off just before the
 * letter of its answer. What comes before that letter: */
bool decisions_ask(Request *request, const Question *question);
#define DECISION_LEAD "Answer: **"
