#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name, *usual_remedy;
} codes[ERROR_CODE_COUNT] = {
    [ERROR_NONE] = {"OK", ""},
    [ERROR_INVALID_ARGUMENT] = {"INVALID_ARGUMENT", "Correct it and try again."},
    [ERROR_NOT_FOUND] = {"NOT_FOUND", "Check the name or path."},
    [ERROR_IO] = {"IO_ERROR", "Check the file, its permissions and its disk."},
    [ERROR_DISK_FULL] = {"DISK_FULL", "Free some space, or write to another disk."},
    [ERROR_OUT_OF_MEMORY] = {"OUT_OF_MEMORY", "Close other programs, or choose a smaller model or context."},
    [ERROR_BUDGET_TOO_SMALL] = {"BUDGET_TOO_SMALL",
                                "Free some memory, or choose a smaller quant or context."},
    [ERROR_BAD_MODEL] = {"BAD_MODEL", "Download the model again, and keep all its files from one revision."},
    [ERROR_UNSUPPORTED] = {"UNSUPPORTED",
                           "Choose another file or model; Q4_K_M and Q8_0 are the usual quants."},
    [ERROR_TEMPLATE] = {"TEMPLATE_ERROR", "Give a template with --chat-template, or skip it with --raw."},
    [ERROR_CONTEXT_EXCEEDED] = {"CONTEXT_EXCEEDED", "Shorten the prompt."},
    [ERROR_DEVICE] = {"DEVICE_ERROR", "Check the GPU's driver, or use --device cpu."},
    [ERROR_NETWORK] = {"NETWORK_ERROR", "Check the connection and try again; the download will resume."},
    [ERROR_ACCESS_DENIED] = {"ACCESS_DENIED", "Ask for access on the model's page, and set HF_TOKEN."},
    [ERROR_RATE_LIMITED] = {"RATE_LIMITED", "Wait a little, or set HF_TOKEN."},
    [ERROR_CHECKSUM] = {"CHECKSUM_MISMATCH", "Try the download again."},
    [ERROR_BUSY] = {"BUSY", "Close a session, or open the model with more."},
    [ERROR_CANCELLED] = {"CANCELLED", "Run it again to go on."},
};

const char *error_name(ErrorCode code) {
    return codes[code].name;
}

const char *error_remedy(const Error *error) {
    return error->remedy[0] ? error->remedy : codes[error->code].usual_remedy;
}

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
