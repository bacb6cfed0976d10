/* Checks for the C tests. A test's main runs its cases and returns check_result(). */
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/str.h"

enum { CHECK_SKIPPED = 77 }; /* the exit status that CTest reports as skipped */

static int check_failures;

static inline bool check_report(bool passed, const char *file, int line, const char *what) {
    if (!passed) {
        check_failures++;
        fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    }
    return passed;
}

static inline bool check_str(Str got, Str want, const char *file, int line) {
    if (str_equal(got, want)) return true;
    fprintf(stderr, "got \"%.*s\", want \"%.*s\"\n", STR_ARG(got), STR_ARG(want));
    return check_report(false, file, line, "strings differ");
}

static inline int check_result(void) {
    return check_failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

#define CHECK(condition) check_report(condition, __FILE__, __LINE__, #condition)
#define CHECK_STR(got, want) check_str(got, str_from(want), __FILE__, __LINE__)
/* Fails on NaN. */
#define CHECK_NEAR(got, want, tolerance) CHECK(fabs((double)(got) - (double)(want)) <= (tolerance))
/* For what the rest of the test cannot do without. */
#define REQUIRE(condition)                                                                                   \
    ((condition) ? (void)0 : (check_report(false, __FILE__, __LINE__, #condition), abort()))
/* The same, for a call that fills in an Error. */
#define REQUIRE_OK(call, error)                                                                              \
    ((call) ? (void)0 : (check_report(false, __FILE__, __LINE__, (error).message), abort()))
