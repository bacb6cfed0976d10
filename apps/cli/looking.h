/* What weir probe, describe and plan share: the library answers in JSON, and they can put that into words. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"

static inline double number_at(const Json *object, const char *key) {
    return json_number(json_get(object, key), 0);
}

/* Names come from files and servers, which must not be able to steer the terminal. */
static inline void print_text(const Json *text) {
    Str s = json_str(text);
    for (size_t i = 0; i < s.size; i++)
        putchar((unsigned char)s.data[i] < ' ' || s.data[i] == 0x7F ? '?' : s.data[i]);
}

static inline void print_list(const Json *texts) {
    for (size_t i = 0; i < json_length(texts); i++) {
        if (i) fputs(", ", stdout);
        print_text(json_at(texts, i));
    }
}

static inline void print_bytes(double bytes) {
    if (bytes < 1e9)
        printf("%.1f MB", bytes / 1e6);
    else
        printf("%.2f GB", bytes / 1e9);
}

/* Prints the answer, if there is one, and frees it. Returns an exit status. */
static inline int show_answer(const Call *call, weir_status status, char *json,
                              void (*in_words)(const Json *)) {
    bool as_json = json && is_on(call, OPTION_JSON);
    Arena arena = {0};
    Error error;
    const Json *answer = json && !as_json ? json_parse(&arena, str_from(json), &error) : NULL;
    console_clear_status();
    if (as_json) puts(json);
    if (answer) in_words(answer);
    fflush(stdout);
    int result = json && !as_json && !answer ? report_error(&error) : EXIT_SUCCESS;
    arena_free(&arena);
    weir_free(json);
    if (status == WEIR_OK) return result;
    if (!as_json) return report_library_error();
    /* The answer has the error in it, and stdout holds one object. */
    fprintf(stderr, "weir: error: %s\n      %s\n", weir_last_error()->message, weir_last_error()->remedy);
    return status == WEIR_INVALID_ARGUMENT ? EXIT_WRONG_CALL : EXIT_FAILURE;
}
