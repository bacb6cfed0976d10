#include "state/sequence.h"

#include "base/size.h"

bool page_pool_open(PagePool *pool, uint32_t pages, Error *error) {
    *pool = (PagePool){mem_alloc(pages, sizeof(uint32_t))};
    if (!pool->free_pages) return fail_memory(error);
    /* A stack with page 0 on top: reusing the same few pages keeps the rest of the memory untouched. */
    while (pages > 0) pool->free_pages[pool->free_count++] = --pages;
    return true;
}

void page_pool_close(PagePool *pool) {
    mem_free(pool->free_pages);
    *pool = (PagePool){0};
}

bool sequence_open(Sequence *sequence, Device *device, PagePool *pool, uint32_t capacity, uint32_t slot,
                   bool recurrent, Error *error) {
    *sequence = (Sequence){
        device, pool, .capacity = capacity, .recurrent = recurrent, .slot = slot, .snapshot_slot = slot + 1};
    sequence->tokens = mem_alloc(capacity, sizeof *sequence->tokens);
    sequence->pages = mem_alloc(ceil_div(capacity, PAGE_TOKENS), sizeof *sequence->pages);
    return (sequence->tokens && sequence->pages) || fail_memory(error);
}

void sequence_close(Sequence *sequence) {
    sequence_clear(sequence);
    mem_free(sequence->tokens);
    mem_free(sequence->pages);
    *sequence = (Sequence){0};
}

static void forget_from(Sequence *sequence, uint32_t index) {
    sequence->computed = index;
    if (sequence->snapshot_at > index) sequence->snapshot_at = 0;
    while (sequence->page_count > ceil_div(index, PAGE_TOKENS))
        sequence->pool->free_pages[sequence->pool->free_count++] = sequence->pages[--sequence->page_count];
}

/* Goes back to `limit`, or as near before it as recurrent state allows. */
static bool rewind_to(Sequence *sequence, uint32_t limit, Error *error) {
    uint32_t index = !sequence->recurrent             ? limit
                     : sequence->snapshot_at <= limit ? sequence->snapshot_at
                                                      : 0;
    bool ok = !sequence->recurrent || index == 0 ||
              sequence->device->api->copy_state(sequence->device, STATE_RECURRENT, sequence->slot,
                                                sequence->snapshot_slot, error);
    forget_from(sequence, ok ? index : 0);
    return ok;
}

bool sequence_set(Sequence *sequence, const int32_t *tokens, uint32_t count, Error *error) {
    uint32_t shared = 0;
    while (shared < sequence->computed && shared < count - 1 && sequence->tokens[shared] == tokens[shared])
        shared++;
    memmove(sequence->tokens, tokens, count * sizeof *tokens);
    sequence->count = count;
    return shared == sequence->computed || rewind_to(sequence, shared, error);
}

void sequence_clear(Sequence *sequence) {
    forget_from(sequence, 0);
    sequence->count = 0;
}

bool sequence_reserve(Sequence *sequence, uint32_t rows, Error *error) {
    while (sequence->page_count < ceil_div(sequence->computed + rows, PAGE_TOKENS)) {
        if (sequence->pool->free_count == 0) return fail(error, ERROR_BUSY, "every KV page is in use");
        sequence->pages[sequence->page_count++] = sequence->pool->free_pages[--sequence->pool->free_count];
    }
    return true;
}

bool sequence_snapshot(Sequence *sequence, Error *error) {
    if (!sequence->recurrent || sequence->snapshot_at == sequence->computed) return true;
    bool ok = sequence->device->api->copy_state(sequence->device, STATE_RECURRENT, sequence->snapshot_slot,
                                                sequence->slot, error);
    sequence->snapshot_at = ok ? sequence->computed : 0;
    return ok;
}

void sequence_recover(Sequence *sequence) {
    Error ignored; /* failing leaves it at the start, which is whole too */
    rewind_to(sequence, sequence->computed, &ignored);
}
