/* The head of an HTTP reply, and what a refusal means to a user. */
#pragma once

#include "base/str.h"

typedef struct Reply {
    unsigned status;
    int64_t range_start; /* from Content-Range, or -1 */
    int64_t wait;        /* the seconds that the server asks for before a retry, or -1 */
    char code[32];       /* X-Error-Code */
    char reason[200];    /* X-Error-Message, or the start of a refusal's body; printable */
    char next[4096];     /* the Link with rel="next", which may be relative */
    bool next_too_long;
} Reply;

Reply reply_empty(void);
/* Takes one line of the head. A status line starts afresh. */
void reply_read_header(Reply *reply, Str line);
void reply_read_refusal(Reply *reply, Str body);

/* Sets the error for a status that is not a success, and returns false. */
bool reply_fail(const Reply *reply, const char *repo, const char *what, bool sent_token, Error *error);
bool fail_gated(const char *repo, bool sent_token, Error *error);
