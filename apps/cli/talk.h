/* What the files of `weir run` share. Functions that return an int give an exit status. */
#pragma once

#include "cli/cli.h"

typedef struct Talk {
    const Call *call;
    weir_model *model;
    weir_session *session;
    weir_conversation *conversation;
    Buffer schema;      /* the text of --json-schema */
    bool after_results; /* the conversation ends with those of tools */
} Talk;

typedef struct AnswerCall {
    Buffer name, arguments;
} AnswerCall;

typedef struct Answer {
    Buffer text, reasoning;
    AnswerCall *calls;
    size_t call_count, call_capacity;
    weir_event last;
} Answer;

/* reply.c */

/* Starts a reply to the tokens, or with NULL to the conversation, and streams it unless JSON is wanted. */
int generate(const Talk *talk, const int32_t *tokens, size_t count, Answer *answer);
void answer_free(Answer *answer);
int set_thinking(const Talk *talk, weir_thinking thinking);
int add_message(weir_conversation *conversation, weir_role role, Str text, Str reasoning);

/* media.c */

size_t count_media(const Call *call);
/* The user's, after the files that the options name. */
int add_first_message(const Talk *talk, Str text);

/* chat.c */

int chat(Talk *talk);
