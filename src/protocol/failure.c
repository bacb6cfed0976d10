#include "protocol/failure.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "weir.h"

bool failure_set(Failure *failure, unsigned status, const char *code, const char *format, ...) {
    if (failure->status) return false;
    *failure = (Failure){status, code};
    va_list args;
    va_start(args, format);
    vsnprintf(failure->message, sizeof failure->message, format, args);
    va_end(args);
    return false;
}

bool failure_memory(Failure *failure) {
    return failure_set(failure, STATUS_SERVER_ERROR, NULL, "out of memory");
}

static unsigned status_for_request(weir_status status) {
    switch (status) {
    case WEIR_INVALID_ARGUMENT:
    case WEIR_UNSUPPORTED:
    case WEIR_TEMPLATE_ERROR:
    case WEIR_CONTEXT_EXCEEDED: return STATUS_BAD_REQUEST;
    case WEIR_ACCESS_DENIED: return STATUS_FORBIDDEN;
    case WEIR_NOT_FOUND: return STATUS_NOT_FOUND;
    case WEIR_RATE_LIMITED: return STATUS_RATE_LIMITED;
    case WEIR_BUSY: return STATUS_UNAVAILABLE;
    case WEIR_NETWORK_ERROR: return STATUS_BAD_GATEWAY;
    default: return STATUS_SERVER_ERROR;
    }
}

bool failure_names(const char *field) {
    const char *message = weir_last_error()->message;
    size_t size = strlen(field);
    return strncmp(message, field, size) == 0 && message[size] && strchr("[:,", message[size]);
}

bool failure_from_library(Failure *failure, const char *field) {
    if (failure->status) return false;
    const weir_error *error = weir_last_error();
    unsigned status = field ? status_for_request(error->status) : STATUS_SERVER_ERROR;
    if (status >= STATUS_SERVER_ERROR)
        return failure_set(failure, status, NULL, "%s. %s", error->message, error->remedy);
    /* The library's remedies speak of flags, which a client does not have. */
    bool named = failure_names(field);
    failure_set(failure, status, error->status == WEIR_CONTEXT_EXCEEDED ? CODE_OVERFLOW : NULL, "%s%s%s",
                named ? "" : field, named ? "" : ": ", error->message);
    snprintf(failure->field, sizeof failure->field, "%s", field);
    return false;
}
