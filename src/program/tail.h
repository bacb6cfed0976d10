/* The coarse KV formats are too rough for the entries that attention leans on most. So a sequence also keeps
 * its first page and its latest ones as KV_INT8, in a ring that is part of its slot, and a row reads those
 * from there. */
#pragma once

#include "program/program.h"
#include "program/step.h"

enum {
    TAIL_PAGES = 12,         /* before the row's own. A prefill row may go by an earlier row of its step */
    MOST_TAILED_ROWS = 1024, /* that one sequence has in a step */
    RING_PAGES = 1 + TAIL_PAGES + MOST_TAILED_ROWS / PAGE_TOKENS + 1
};

SHARED_INLINE bool is_coarse(KvFormat format) {
    return format == KV_LLOYD4 || format == KV_VQ2;
}

/* A head is coded with this as its RMS. Its scale then makes its product with the rounded head exact. */
SHARED_INLINE float coarse_spread(KvFormat format) {
    return format == KV_VQ2 ? 21.5f : 46.5f;
}

SHARED_INLINE bool page_is_in_tail(uint32_t page, uint32_t own_page) {
    return page == 0 || page + TAIL_PAGES >= own_page;
}

SHARED_INLINE uint32_t ring_place(uint32_t page) {
    return page ? 1 + page % (RING_PAGES - 1) : 0;
}

static inline bool program_has_tails(const Program *program) {
    for (uint32_t i = 0; i < program->state_count; i++)
        if (program->states[i].kind == STATE_PAGED && is_coarse(program->states[i].key_format)) return true;
    return false;
}
