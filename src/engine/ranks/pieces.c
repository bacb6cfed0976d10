#include "engine/ranks/pieces.h"

#include "base/size.h"

/* A stage waits while the pipeline fills, so there are several pieces for each. */
enum { PIECES_A_STAGE = 8 };

typedef struct Carrier {
    Buffer *wire;
    size_t read; /* 0 while packing */
} Carrier;

/* Packs or finds the next array. A pointer that has crossed the wire says only whether there is one. */
static void *carry(Carrier *c, const void *items, size_t count, size_t size) {
    if (!items) return NULL;
    if (!c->read) return buffer_append(c->wire, items, count * size), (void *)items;
    c->read += count * size;
    return c->wire->data + c->read - count * size;
}

static void carry_arrays(Carrier *c, Step *step) {
    StepSequence *sequences = carry(c, step->sequences, step->sequence_count, sizeof *sequences);
    step->sequences = sequences;
    step->tokens = carry(c, step->tokens, step->rows, sizeof *step->tokens);
    step->positions = carry(c, step->positions, step->rows, sizeof *step->positions);
    step->selected = carry(c, step->selected, step->selected_count, sizeof *step->selected);
    step->embeddings =
        carry(c, step->embeddings, step->embedding_count, step->embedding_stride * sizeof(float));
    for (StepSequence *s = sequences; s < sequences + step->sequence_count; s++) {
        const uint32_t *pages = carry(c, s->pages, ceil_div(s->index + s->rows, PAGE_TOKENS), sizeof *pages);
        const int32_t *words =
            carry(c, s->words ? s->words - LONGEST_NGRAM : NULL, LONGEST_NGRAM + s->rows, sizeof *words);
        if (c->read) s->pages = pages, s->words = words ? words + LONGEST_NGRAM : NULL;
    }
}

void step_pack(const Step *step, Buffer *wire) {
    Step copy = *step;
    buffer_truncate(wire, 0);
    buffer_append(wire, step, sizeof *step);
    carry_arrays(&(Carrier){wire}, &copy);
}

Step *step_unpack(Buffer *wire) {
    Step *step = (Step *)wire->data;
    carry_arrays(&(Carrier){wire, sizeof *step}, step);
    return step;
}

size_t step_most_bytes(const DeviceConfig *c) {
    size_t numbers = ceil_div(c->max_context, PAGE_TOKENS) + LONGEST_NGRAM;
    return sizeof(Step) + c->max_sequences * (sizeof(StepSequence) + numbers * sizeof(int32_t)) +
           c->max_rows * (sizeof(Position) + 3 * sizeof(int32_t));
}

bool pieces_open(Pieces *p, const DeviceConfig *c, Arena *arena) {
    *p = (Pieces){.tokens = ARENA_NEW(arena, int32_t, c->max_rows),
                  ARENA_NEW(arena, Position, c->max_rows),
                  ARENA_NEW(arena, StepSequence, c->max_sequences),
                  ARENA_NEW(arena, uint32_t, c->max_selected)};
    return p->tokens && p->positions && p->sequences && p->selected;
}

void pieces_start(Pieces *p, const Step *whole, uint32_t stages, uint32_t least_rows) {
    p->whole = whole;
    p->size = stages < 2 || whole->embedding_count
                  ? whole->rows
                  : (uint32_t)round_up(ceil_div(whole->rows, (uint64_t)PIECES_A_STAGE * stages), PAGE_TOKENS);
    p->size = MAX(p->size, least_rows);
    p->sequence = p->sent = 0;
}

static uint32_t rows_ahead(const Pieces *p, const StepSequence *s) {
    uint32_t free = s->block || s->tentative ? 0 : s->rows - 1;
    for (uint32_t i = 0; i < p->whole->selected_count; i++)
        if (p->whole->selected[i] >= s->first_row) free = MIN(free, p->whole->selected[i] - s->first_row);
    return free - free % p->size;
}

static void add_rows(Pieces *p, StepSequence s, uint32_t skipped, uint32_t rows) {
    const Step *whole = p->whole;
    Step *step = &p->step;
    uint32_t first = s.first_row + skipped;
    memcpy(p->tokens + step->rows, whole->tokens + first, rows * sizeof *p->tokens);
    memcpy(p->positions + step->rows, whole->positions + first, rows * sizeof *p->positions);
    for (uint32_t i = 0; i < whole->selected_count; i++)
        if (whole->selected[i] >= first && whole->selected[i] < first + rows)
            p->selected[step->selected_count++] = step->rows + whole->selected[i] - first;
    s.first_row = step->rows;
    s.rows = rows;
    s.index += skipped;
    if (s.words) s.words += skipped;
    p->sequences[step->sequence_count++] = s;
    step->rows += rows;
    if (first < whole->decode_rows) step->decode_rows = step->rows;
}

bool pieces_next(Pieces *p) {
    const Step *whole = p->whole;
    if (!whole) return false;
    p->step = (Step){.tokens = p->tokens,
                     .embeddings = whole->embeddings,
                     .embedding_count = whole->embedding_count,
                     .embedding_stride = whole->embedding_stride,
                     .positions = p->positions,
                     .sequences = p->sequences,
                     .selected = p->selected};
    for (; p->sequence < whole->sequence_count; p->sequence++, p->sent = 0) {
        if (p->sent == rows_ahead(p, &whole->sequences[p->sequence])) continue;
        add_rows(p, whole->sequences[p->sequence], p->sent, p->size);
        p->sent += p->size;
        return true;
    }
    for (const StepSequence *s = whole->sequences; s < whole->sequences + whole->sequence_count; s++)
        add_rows(p, *s, rows_ahead(p, s), s->rows - rows_ahead(p, s));
    p->whole = NULL;
    return true;
}
