#include "device/cuda/binder.h"

#include <string.h>

uint64_t advance(uint64_t *size, uint64_t bytes) {
    uint64_t offset = *size;
    *size += round_up(bytes, REGION_ALIGNMENT);
    return offset;
}

void *binder_address(const Binder *b, RegionKind region, uint64_t offset) {
    return b->measuring ? NULL : b->compiled->regions[region] + offset;
}

void *binder_take(Binder *b, RegionKind region, uint64_t bytes) {
    return binder_address(b, region, advance(&b->sizes[region], bytes));
}

void *binder_next_vector(const Binder *b) {
    return b->measuring ? NULL : b->vectors + b->sizes[REGION_VECTORS];
}

const void *binder_vector(Binder *b, const void *items, size_t count, size_t size) {
    if (!items) return NULL;
    void *to = binder_next_vector(b);
    if (to) memcpy(to, items, count * size);
    return binder_take(b, REGION_VECTORS, count * size);
}

const float *binder_floats(Binder *b, const float *items, size_t count) {
    return binder_vector(b, items, count, sizeof *items);
}

void *binder_scratch(Binder *b, uint64_t bytes) {
    Lifetime *buffer = &b->buffers[b->buffer_count++];
    if (b->measuring) *buffer = (Lifetime){bytes, b->current, b->current};
    return binder_address(b, REGION_VALUES, buffer->offset);
}

void *binder_lasting(Binder *b, uint64_t bytes) {
    Lifetime *buffer = &b->buffers[b->buffer_count];
    void *address = binder_scratch(b, bytes);
    buffer->first = 0, buffer->last = UINT32_MAX;
    return address;
}

void *binder_output(Binder *b, ValueId value) {
    Compiled *c = b->compiled;
    Lifetime *buffer = &b->buffers[b->buffer_count];
    OpKind kind = value_producer(b->program, value)->kind;
    b->buffer_of[value] = b->buffer_count;
    b->writer_of[value] = b->current;
    c->values[value] =
        binder_scratch(b, kind == OP_ROUTE ? 0 : (uint64_t)b->rows * value_row_bytes(b->program, value));
    if (kind == OP_ROUTE) c->values[value] = binder_take(b, REGION_ROUTES, c->route_bytes);
    if (is_sent_home(b->program, value)) c->values[value] = binder_take(b, REGION_RAM, buffer->bytes);
    if (b->program->values[value].tapped) buffer->last = UINT32_MAX;
    /* Rows that are given as embeddings are written when the step begins. */
    if (kind == OP_INPUT || kind == OP_NGRAMS || kind == OP_CANVAS ||
        (kind == OP_EMBED && !value_producer(b->program, value)->embed.tokens_only))
        buffer->first = 0;
    return c->values[value];
}

void *binder_input(Binder *b, ValueId value) {
    if (!value) return NULL;
    Lifetime *buffer = &b->buffers[b->buffer_of[value]];
    buffer->last = MAX(buffer->last, b->current);
    return b->compiled->values[value];
}

uint64_t binder_place(Binder *b, RegionKind region, Placement placement, uint64_t bytes) {
    uint64_t offset = advance(&b->sizes[region], bytes);
    placement.to = binder_address(b, region, offset);
    placement.in_ram = region == REGION_RAM;
    b->compiled->placements[b->compiled->placement_count++] = placement;
    return offset;
}

void binder_read_spill(Binder *b, BoundCache *cache, bool *folds) {
    Lifetime *spill = &b->buffers[cache->spill_buffer];
    spill->last = MAX(spill->last, b->current);
    if (cache->folds) *cache->folds = false;
    *(cache->folds = folds) = true;
}

void binder_warn_general(Binder *b, OpKind kind, uint32_t key_width, uint32_t value_width) {
    if (b->warned[kind]) return;
    b->warned[kind] = true;
    log_line(&b->config->log, LOG_WARNING,
             "no fast CUDA kernel for %s with keys of %u and values of %u; using a general one",
             op_name(kind), key_width, value_width);
}
