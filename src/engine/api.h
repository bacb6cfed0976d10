/* What every public entry point needs at the boundary. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "weir.h"

/* Makes `error` the thread's last one unless `ok`, and returns the status. */
weir_status api_result(bool ok, const Error *error);

/* Copies a caller's struct, which may be NULL or from another version, over a zeroed one of ours. */
bool api_take_options(void *ours, size_t size, const void *theirs, Error *error);
/* Copies ours into as much of the caller's struct as it has. */
void api_give_result(void *theirs, const void *ours, size_t size);

static inline Str str_of_text(weir_text text) {
    return (Str){text.data, text.data ? text.size : 0};
}

/* A local path stands for itself; any other name is looked up in the store, and downloaded if need be. */
Checkpoint *api_open_checkpoint(const char *name, const weir_store_options *store, const char *file,
                                Error *error);
