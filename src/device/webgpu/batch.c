/* A step as common.wgsl's Batch. */
#include <math.h>

#include "device/webgpu/webgpu.h"
#include "program/sources.h"
#include "program/window.h"

enum { FEW_ROWS = 4 /* that are faster one by one than in a tile */, GIVEN_FLOATS = 1 << 18 };

typedef struct Header {
    uint32_t rows[2][2];
    uint32_t replayed_row, first_prefill_tile, sequences_at, selected_at, tiles_at;
} Header;

typedef struct SentSequence {
    uint32_t first_row, rows, index, slot, pages_at, scratch_page, flags;
} SentSequence;

enum {
    HEADER_WORDS = sizeof(Header) / sizeof(uint32_t),
    SEQUENCE_WORDS = sizeof(SentSequence) / sizeof(uint32_t)
};

size_t batch_most_words(const DeviceConfig *c) {
    return HEADER_WORDS + 3 * (size_t)c->max_rows + c->max_selected +
           c->max_sequences * (SEQUENCE_WORDS + ceil_div(c->max_context, PAGE_TOKENS)) + 1;
}

size_t given_floats(const Compiled *c) {
    size_t floats = GIVEN_FLOATS;
    for (size_t i = 0; i < c->givens.count; i++) floats = MAX(floats, c->givens.items[i].width);
    return floats;
}

static bool step_fits(const Step *step, const DeviceConfig *c) {
    uint64_t rows = 0;
    for (const StepSequence *s = step->sequences; s < step->sequences + step->sequence_count;
         rows += s++->rows)
        if (s->first_row != rows || (uint64_t)s->index + s->rows > c->max_context) return false;
    return rows == step->rows && rows <= c->max_rows && step->sequence_count <= c->max_sequences &&
           step->selected_count <= c->max_selected;
}

static void split_rows(uint32_t split[2], uint32_t decode, uint32_t all) {
    split[0] = all - decode <= FEW_ROWS ? all : decode;
    split[1] = all;
}

/* Returns its length in words. */
static uint32_t write_batch(WebGpu *g) {
    const Step *step = g->step;
    Counts *counts = &g->counts;
    uint32_t *words = g->batch + HEADER_WORDS, selected = 0;
    Header header = {.replayed_row = step->kind == STEP_REPLAY ? step->logged_row : UINT32_MAX,
                     .sequences_at = step->rows};
    *counts = (Counts){.logged_rows = step_logged_rows(step)};
    split_rows(counts->rows[0], step->decode_rows, step->rows);
    uint32_t decode = counts->rows[0][0],
             at = header.selected_at = step->rows + step->sequence_count * SEQUENCE_WORDS;
    for (uint32_t i = 0; i < step->selected_count; i++)
        selected += (words[at++] = step->selected[i]) < decode;
    split_rows(counts->rows[1], selected, step->selected_count);

    for (uint32_t i = 0; i < step->sequence_count; i++) {
        const StepSequence *s = &step->sequences[i];
        uint32_t pages = (uint32_t)ceil_div(s->index + s->rows, PAGE_TOKENS);
        SentSequence sent = {s->first_row,
                             s->rows,
                             s->index,
                             s->slot,
                             at,
                             scratch_page_of(s->first_row, i),
                             (uint32_t)(s->tentative | s->block << 1 | s->canvas << 2)};
        memcpy(words + header.sequences_at + (size_t)i * SEQUENCE_WORDS, &sent, sizeof sent);
        for (uint32_t row = 0; row < s->rows; row++) words[s->first_row + row] = i;
        for (uint32_t page = 0;
             step->kind != STEP_REPLAY && g->compiled.unit_bytes[STATE_PAGED] && page < pages; page++)
            words[at++] = s->pages[page];
        if (s->first_row < decode)
            counts->parts = MAX(counts->parts, MIN((uint32_t)ceil_div(pages, LEAST_PART_PAGES), MOST_PARTS));
    }
    header.tiles_at = at;
    for (const StepSequence *s = step->sequences; s < step->sequences + step->sequence_count; s++) {
        for (uint32_t row = 0; row < s->rows; row += QUERY_ROWS, counts->tiles++) {
            words[at++] = s->first_row + row;
            words[at++] = MIN(s->rows - row, QUERY_ROWS);
            counts->prefill_tiles += s->first_row >= decode;
        }
    }
    header.first_prefill_tile = counts->tiles - counts->prefill_tiles;
    memcpy(header.rows, counts->rows, sizeof header.rows);
    memcpy(g->batch, &header, sizeof header);
    return HEADER_WORDS + at;
}

static void write_turns(const RopeOp *rope, Position position, float *out) {
    for (size_t i = 0; i < rope->pairs; i++) {
        float angle = (float)position.axis[rope->axis[i]] * rope->frequency[i];
        out[2 * i] = rope->magnitude * cosf(angle);
        out[2 * i + 1] = rope->magnitude * sinf(angle);
    }
}

static bool send_given(WebGpu *g, const Given *given, Error *error) {
    const Step *step = g->step;
    size_t width = given->width, most = MAX(GIVEN_FLOATS / width, 1),
           offset = g->compiled.buffers.items[given->buffer].offset;
    for (uint32_t first = 0, rows; first < step->rows; first += rows) {
        rows = (uint32_t)MIN(step->rows - first, most);
        for (uint32_t i = 0; i < rows; i++) {
            float *out = g->given + i * width;
            if (given->op->kind == OP_ROPE)
                write_turns(&given->op->rope, step->positions[first + i], out);
            else if (!source_read(g->program, given->op, step, first + i, out, error))
                return false;
        }
        shim_write(g->shared[BIND_VALUES], (uint32_t)(offset + first * width * sizeof(float)), g->given,
                   (uint32_t)(rows * width * sizeof(float)));
    }
    return true;
}

bool batch_send(WebGpu *g, Error *error) {
    const Compiled *c = &g->compiled;
    if (!step_fits(g->step, &g->config))
        return fail(error, ERROR_INVALID_ARGUMENT,
                    "the step does not fit the limits that the device was opened with");
    shim_write(g->shared[BIND_BATCH], 0, g->batch, write_batch(g) * (uint32_t)sizeof(uint32_t));
    for (size_t i = 0; g->step->kind != STEP_REPLAY && i < c->givens.count; i++)
        if (op_drafts(g->program, c->givens.items[i].op) == (g->step->kind == STEP_DRAFT) &&
            !send_given(g, &c->givens.items[i], error))
            return false;
    return true;
}
