#include "engine/api.h"

#include "base/memory.h"
#include "base/size.h"

_Static_assert((int)WEIR_BAD_MODEL == ERROR_BAD_MODEL && WEIR_CANCELLED + 1 == ERROR_CODE_COUNT,
               "weir_status and ErrorCode are one list");

static _Thread_local Error last;
static _Thread_local weir_error last_view = {WEIR_OK, "OK", "", ""};

weir_status api_result(bool ok, const Error *error) {
    if (ok) return WEIR_OK;
    last = *error;
    last_view = (weir_error){(weir_status)last.code, error_name(last.code), last.message, error_remedy(&last),
                             last.need_bytes};
    return last_view.status;
}

const weir_error *weir_last_error(void) {
    return &last_view;
}

const char *weir_version(void) {
    return WEIR_VERSION;
}

void weir_free(void *memory) {
    mem_free(memory);
}

bool api_take_options(void *ours, size_t size, const void *theirs, Error *error) {
    memset(ours, 0, size);
    if (!theirs) return true;
    size_t stated = *(const size_t *)theirs;
    if (stated < sizeof stated || stated > 4096)
        return fail(error, ERROR_INVALID_ARGUMENT,
                    "a struct's size field is %zu: set it to the struct's sizeof", stated);
    for (size_t i = size; i < stated; i++)
        if (((const char *)theirs)[i])
            return fail(error, ERROR_UNSUPPORTED, "an option from a later version than Weir %s is set",
                        WEIR_VERSION);
    memcpy(ours, theirs, MIN(size, stated));
    return true;
}

void api_give_result(void *theirs, const void *ours, size_t size) {
    size_t shared = MIN(size, *(const size_t *)theirs), skip = sizeof(size_t);
    if (shared > skip) memcpy((char *)theirs + skip, (const char *)ours + skip, shared - skip);
}
