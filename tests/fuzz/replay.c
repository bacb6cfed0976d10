/* fuzz_TARGET MUTATIONS FAULTS FILE...: stands in for libFuzzer. Runs each file, then seeded mutations of it,
 * then the file again with an allocation failing: each in turn, or an even spread of FAULTS of them. */
#include "base/file.h"
#include "base/random.h"
#include "fuzz/fuzz.h"

/* In a block of its own size, so that the sanitizer sees a read past it. */
static void run(Str input) {
    char *copy = malloc(MAX(input.size, 1));
    REQUIRE(copy);
    fuzz((Str){memcpy(copy, input.data, input.size), input.size});
    free(copy);
}

static void mutate(Buffer *bytes, Random *random) {
    static const char edges[] = "\0\1\x7F\x80\xFF-09\"[{";
    if (bytes->size == 0) return;
    uint32_t size = (uint32_t)bytes->size, at = random_below(random, size), from = random_below(random, size);
    switch (random_below(random, 8)) {
    case 0: buffer_truncate(bytes, at); break;
    case 1:
    case 2: {
        uint32_t count = 1 + random_below(random, 16);
        memmove(bytes->data + at, bytes->data + from, MIN(count, size - MAX(at, from)));
        break;
    }
    case 3:
    case 4: bytes->data[at] = edges[from % (sizeof edges - 1)]; break;
    default: bytes->data[at] = (char)(bytes->data[at] ^ 1 << from % 8); break;
    }
}

static void replay(Str seed, uint64_t mutations, uint64_t faults) {
    Random random = {1};
    run(seed);
    for (uint64_t i = 0; i < mutations; i++) {
        Buffer bytes = {0};
        buffer_add(&bytes, seed);
        for (uint64_t changes = 1 + i % 3; changes--;) mutate(&bytes, &random);
        run(buffer_str(&bytes));
        buffer_free(&bytes);
    }
    fault_arm(FAULT_MEMORY, UINT64_MAX);
    run(seed);
    for (uint64_t calls = fault_calls(), at = 0; faults && at < calls; at += 1 + calls / faults) {
        fault_arm(FAULT_MEMORY, at);
        run(seed);
    }
    fault_arm(FAULT_NONE, 0);
}

int main(int argc, char **argv) {
    REQUIRE(argc > 3);
    for (int i = 3; i < argc; i++) {
        Buffer seed = {0};
        Error error;
        REQUIRE_OK(file_read_all(argv[i], UINT32_MAX, &seed, &error), error);
        fprintf(stderr, "%s\n", argv[i]);
        replay(buffer_str(&seed), strtoull(argv[1], NULL, 10), strtoull(argv[2], NULL, 10));
        buffer_free(&seed);
    }
    return EXIT_SUCCESS;
}
