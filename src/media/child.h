/* Runs one of the programs that read video and PDF. They parse what anybody may have sent, so they get no
 * shell, no descriptor or variable of ours, and only so much time and memory, and few run at once. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

/* Where a child finds its input, as a file that it can seek in. */
#define CHILD_INPUT "/dev/stdin"

typedef struct Child {
    const char *const *arguments; /* the first is looked up in PATH; they end in NULL */
    const char *package;          /* that has the program */
    Str input;
    double deadline; /* by system_seconds */
    /* Takes the next bytes of its output. Failing ends the child. */
    bool (*take)(void *user, Str bytes, Error *error);
    void *user;
} Child;

/* A program that is missing is ERROR_UNSUPPORTED. One that fails is ERROR_INVALID_ARGUMENT, in its own words.
 */
bool child_run(const Child *child, Error *error);
/* The same, appending at most `limit` bytes of output in place of `take`. */
bool child_collect(Child child, size_t limit, Buffer *out, Error *error);
