#include "program/layout.h"

#include <stdbool.h>

#include "base/size.h"

static bool alive_together(const Lifetime *a, const Lifetime *b) {
    return a->bytes && b->bytes && a->first <= b->last && b->first <= a->last;
}

/* First fit, in the order given. Every layer repeats the one before, so the first few set the size. */
uint64_t layout_buffers(Lifetime *buffers, size_t count, uint64_t alignment) {
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        Lifetime *buffer = &buffers[i];
        buffer->offset = 0;
        for (bool moved = true; moved;) {
            moved = false;
            for (const Lifetime *placed = buffers; placed < buffer; placed++) {
                uint64_t end = placed->offset + placed->bytes;
                if (!alive_together(buffer, placed) || end <= buffer->offset ||
                    buffer->offset + buffer->bytes <= placed->offset)
                    continue;
                buffer->offset = round_up(end, alignment);
                moved = true;
            }
        }
        total = MAX(total, round_up(buffer->offset + buffer->bytes, alignment));
    }
    return total;
}
