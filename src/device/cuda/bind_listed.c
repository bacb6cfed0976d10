/* The kernel arguments of the ops on listed states. */
#include "device/cuda/binder.h"
#include "program/listed.h"

enum { ENTRY_ALIGNMENT = 64 }; /* bytes that four lanes load */

Keep bind_keep(Binder *b, const Op *op) {
    const State *state = &b->program->states[op->keep.state];
    BoundCache *bound = &b->caches[op->keep.state];
    Listed list = {.width = state->key_width,
                   .entry_bytes = (uint32_t)round_up(state->key_width * sizeof(uint16_t), ENTRY_ALIGNMENT),
                   .ratio = state->ratio};
    *bound = (BoundCache){.spill_buffer = b->buffer_count};
    if (state->window) {
        list.ring = window_ring_pages(state->window) * PAGE_TOKENS;
        list.first = binder_take(b, REGION_SLOTS, (uint64_t)list.ring * list.entry_bytes);
        list.stride = b->compiled->slot_bytes;
        list.spill = binder_scratch(b, (uint64_t)b->rows * list.entry_bytes);
    } else {
        list.first = binder_take(b, REGION_PAGES, (uint64_t)page_entries(state) * list.entry_bytes);
        list.stride = b->compiled->page_bytes;
    }
    return (Keep){binder_input(b, op->in[0]), bound->list = list};
}

Index bind_index(Binder *b, const Op *op) {
    Index index = {binder_input(b, op->in[0]), binder_input(b, op->in[1]), binder_output(b, op->out),
                   b->caches[op->index.state].list};
    index.heads = value_width(b->program, op->in[0]) / index.list.width;
    index.picks = value_width(b->program, op->out);
    index.runs = binder_input(b, op->in[2]);
    index.run = op->index.run;
    index.run_picks = value_width(b->program, op->in[2]);
    index.most_entries = b->config->max_context / index.list.ratio + 1;
    if (op->in[2])
        index.most_entries = (uint32_t)MIN(index.most_entries, (uint64_t)index.run_picks * index.run);
    index.rows_at_once = index_rows_at_once(index.most_entries, b->rows);
    index.scores = binder_scratch(b, (uint64_t)index.rows_at_once * index.most_entries * sizeof(float));
    return index;
}

void bind_sparse(Binder *b, const Op *op, Sparse *s) {
    const Program *p = b->program;
    *s = (Sparse){binder_input(b, op->in[0]),
                  binder_input(b, op->in[1]),
                  binder_output(b, op->out),
                  op->sparse,
                  .key_width = value_width(p, op->in[0]) / op->sparse.heads,
                  .pick_count = value_width(p, op->in[1])};
    if (op->in[1]) s->pick_ratio = p->states[value_producer(p, op->in[1])->index.state].ratio;
    if (s->op.far != NO_STATE) s->far = b->caches[s->op.far].list;
    if (s->op.near != NO_STATE) s->near = b->caches[s->op.near].list;
    if (s->near.ring) binder_read_spill(b, &b->caches[s->op.near], &s->folds);
    s->op.sinks = binder_floats(b, s->op.sinks, s->op.heads);
    s->splits = sparse_splits(b->gpu, s, b->config->max_context);
    s->parts = binder_scratch(b, sparse_parts_bytes(s, b->rows));
    if (!sparse_is_fast(s)) binder_warn_general(b, op->kind, s->key_width, s->op.value_width);
}
