#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void start(Error *error, ErrorCode code, const char *format, va_list args) PRINTF_LIKE(3, 0);
static void start(Error *error, ErrorCode code, const char *format, va_list args) {
    /* Built aside, because an argument may be the previous message. */
    Error fresh = {.code = code};
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    *error = fresh;
}

static void append_cause(Error *error, const char *cause) {
    size_t used = strlen(error->message);
    if (snprintf(error->message + used, sizeof error->message - used, ": %s", cause) < 0)
        error->message[used] = 0;
}

static ErrorCode code_of_errno(int number) {
    switch (number) {
    case ENOENT:
    case ENOTDIR: return ERROR_NOT_FOUND;
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return ERROR_DISK_FULL;
    case ENOMEM: return ERROR_OUT_OF_MEMORY;
    default: return ERROR_IO;
    }
}

void error_set(Error *error, ErrorCode code, const char *format, ...) {
    va_list args;
    va_start(args, format);
    start(error, code, format, args);
    va_end(args);
}

void error_set_errno(Error *error, int number, const char *format, ...) {
    va_list args;
    va_start(args, format);
    start(error, code_of_errno(number), format, args);
    va_end(args);
    append_cause(error, strerror(number));
}

void error_set_remedy(Error *error, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(error->remedy, sizeof error->remedy, format, args);
    va_end(args);
}

void error_add_context(Error *error, const char *format, ...) {
    char cause[sizeof error->message];
    memcpy(cause, error->message, sizeof cause);
    va_list args;
    va_start(args, format);
    vsnprintf(error->message, sizeof error->message / 2, format, args); /* a long path spares the cause */
    va_end(args);
    append_cause(error, cause);
}

void log_line(const Log *log, LogLevel level, const char *format, ...) {
    if (!log || !log->write) return;
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    log->write(log->user, level, line);
}
