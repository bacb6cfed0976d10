/* Why a request was not answered, in terms that every protocol can put into its own shape. */
#pragma once

#include "base/error.h"

enum {
    STATUS_OK = 200,
    STATUS_NO_CONTENT = 204,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_TOO_LARGE = 413,
    STATUS_WRONG_ENCODING = 415,
    STATUS_RATE_LIMITED = 429,
    STATUS_CLIENT_LEFT = 499, /* for logs and metrics only */
    STATUS_SERVER_ERROR = 500,
    STATUS_BAD_GATEWAY = 502,
    STATUS_UNAVAILABLE = 503
};

/* The code that clients look for to compact their history. */
#define CODE_OVERFLOW "context_length_exceeded"

typedef struct Failure {
    unsigned status;  /* HTTP's; 0 while nothing has failed */
    const char *code; /* a word for programs, or NULL */
    char field[128];  /* the path of the member at fault, or empty */
    char message[1024];
} Failure;

/* All of these keep an earlier failure, so a caller may go on and check once. They return false. */
bool failure_set(Failure *failure, unsigned status, const char *code, const char *format, ...)
    PRINTF_LIKE(4, 5);
bool failure_memory(Failure *failure);
/* From weir_last_error. An error that the request can cause is a 400 that names `field`, unless that is NULL
 * because the call depended on the server alone. */
bool failure_from_library(Failure *failure, const char *field);
/* Whether the library's message starts with that member or one inside it, as those about media do. */
bool failure_names(const char *field);
