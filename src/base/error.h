/* Failures and log lines. A function that can fail takes an Error last and returns false or NULL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* The same values as weir_status, which documents them. */
typedef enum ErrorCode {
    ERROR_NONE,
    ERROR_INVALID_ARGUMENT,
    ERROR_NOT_FOUND,
    ERROR_IO,
    ERROR_DISK_FULL,
    ERROR_OUT_OF_MEMORY,
    ERROR_BUDGET_TOO_SMALL,
    ERROR_BAD_MODEL,
    ERROR_UNSUPPORTED,
    ERROR_TEMPLATE,
    ERROR_CONTEXT_EXCEEDED,
    ERROR_DEVICE,
    ERROR_NETWORK,
    ERROR_ACCESS_DENIED,
    ERROR_RATE_LIMITED,
    ERROR_CHECKSUM,
    ERROR_BUSY,
    ERROR_CANCELLED,
    ERROR_CODE_COUNT
} ErrorCode;

typedef struct Error {
    ErrorCode code;
    char message[512];   /* the cause: lower case, no final stop */
    char remedy[256];    /* what to do about it; empty leaves the code's usual remedy */
    uint64_t need_bytes; /* with ERROR_BUDGET_TOO_SMALL, a budget that would work */
} Error;

const char *error_name(ErrorCode code);
const char *error_remedy(const Error *error);

void error_set(Error *error, ErrorCode code, const char *format, ...) PRINTF_LIKE(3, 4);
/* Appends the text of errno value `number`, and takes the code from it. */
void error_set_errno(Error *error, int number, const char *format, ...) PRINTF_LIKE(3, 4);
void error_set_remedy(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts "context: " before the message. */
void error_add_context(Error *error, const char *format, ...) PRINTF_LIKE(2, 3);

/* The same as expressions that are visibly false: `return fail(error, ERROR_IO, "...");`. */
static inline bool error_false(void) {
    return false;
}
#define fail(...) (error_set(__VA_ARGS__), error_false())
#define fail_errno(...) (error_set_errno(__VA_ARGS__), error_false())
#define fail_remedy(...) (error_set_remedy(__VA_ARGS__), error_false())
#define fail_context(...) (error_add_context(__VA_ARGS__), error_false())
#define fail_memory(error) fail(error, ERROR_OUT_OF_MEMORY, "out of memory")

typedef enum LogLevel { LOG_WARNING, LOG_INFO, LOG_DEBUG } LogLevel;

/* Where log lines go. A zeroed Log drops them. */
typedef struct Log {
    void (*write)(void *user, int level, const char *line);
    void *user;
} Log;

void log_line(const Log *log, LogLevel level, const char *format, ...) PRINTF_LIKE(3, 4);
