/* What weir_probe, weir_describe and weir_plan share. */
#pragma once

#include "base/report.h"
#include "engine/api.h"

/* The model's largest file. */
static inline const File *main_file(const Checkpoint *checkpoint) {
    const File *largest = NULL;
    for (size_t i = 0; i < checkpoint->file_count; i++)
        if (!largest || checkpoint->files[i]->size > largest->size) largest = checkpoint->files[i];
    return largest;
}

/* Null stands for a figure that is not known. */
static inline void report_known(Buffer *out, const char *key, double figure) {
    if (figure > 0 && figure < 0x1p63)
        report_count(out, key, (uint64_t)figure);
    else
        report_text(out, key, (Str){0});
}

/* Closes the object in `out`, if one was begun, and hands it over. */
static inline weir_status give_answer(bool ok, Buffer *out, char **json, Error *error) {
    if (out->size) report_close(out, '}');
    if (out->failed) {
        ok = fail_memory(error);
        buffer_free(out);
    }
    *json = out->data;
    return api_result(ok, error);
}
