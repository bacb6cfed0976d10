#include "base/random.h"
#include "base/size.h"
#include "program/layout.h"
#include "support/check.h"

int main(void) {
    enum { COUNT = 60, ALIGNMENT = 64 };
    Random random = {1};
    for (int round = 0; round < 300; round++) {
        Lifetime buffers[COUNT];
        uint64_t sum = 0;
        for (uint32_t i = 0; i < COUNT; i++) {
            buffers[i] = (Lifetime){random_below(&random, 1000), i, i + random_below(&random, 6)};
            sum += buffers[i].bytes;
        }
        uint64_t total = layout_buffers(buffers, COUNT, ALIGNMENT);
        CHECK(total < sum / 2);
        for (const Lifetime *a = buffers; a < buffers + COUNT; a++) {
            CHECK(a->offset % ALIGNMENT == 0 && a->offset + a->bytes <= total);
            for (const Lifetime *b = buffers; b < a; b++)
                CHECK(b->last < a->first ||
                      MAX(a->offset, b->offset) >= MIN(a->offset + a->bytes, b->offset + b->bytes));
        }
    }
    return check_result();
}
