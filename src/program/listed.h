/* A listed state keeps whole entries side by side, for ops that read a few of them. An entry lies in the page
 * of its block's last token, so a page still depends on no later token. */
#pragma once

#include "program/program.h"
#include "program/step.h"

static inline uint32_t page_entries(const State *state) {
    return state->ratio ? (PAGE_TOKENS + state->ratio - 1) / state->ratio : PAGE_TOKENS;
}

/* How many blocks have ended once the token at `index` is in. */
static inline uint32_t entries_through(const State *state, uint32_t index) {
    return (index + 1) / state->ratio;
}

static inline bool ends_block(const State *state, uint32_t index) {
    return (index + 1) % state->ratio == 0;
}

typedef struct EntryPlace {
    uint32_t page, within;
} EntryPlace;

static inline EntryPlace entry_place(const State *state, uint32_t entry) {
    uint32_t last = (entry + 1) * state->ratio - 1;
    return (EntryPlace){last / PAGE_TOKENS, last % PAGE_TOKENS / state->ratio};
}

SHARED_INLINE uint32_t runs_over(uint32_t entries, uint32_t run) {
    return (entries + run - 1) / run;
}

/* How many of a row's entries lie in the runs that a first level has picked, of which it has room for
 * `picks`. */
SHARED_INLINE uint32_t entries_in_picked(uint32_t entries, uint32_t run, uint32_t picks) {
    return entries - (runs_over(entries, run) - MIN(runs_over(entries, run), picks)) * run;
}

/* The ith of those, or of all if `runs` is NULL. */
SHARED_INLINE uint32_t entry_in_picked(const Pick *runs, uint32_t run, uint32_t i) {
    return runs ? (uint32_t)runs[i / run].id * run + i % run : i;
}
