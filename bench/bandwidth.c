/* Measures how fast threads can read RAM, which is the ceiling on decode speed.
 *
 *   weir-bandwidth [THREADS [MEGABYTES]]
 *
 * A core that reads one stream waits on too few misses to fill the bus, so several counts of streams are
 * tried. Prints the best as JSON. The buffer has to be much larger than the last-level cache. */
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/parallel.h"
#include "base/system.h"

enum { MAX_THREADS = 1024, MAX_STREAMS = 8, PASSES = 4, ROUNDS = 3, LINE_WORDS = 8, PREFETCH_LINES = 16 };

typedef uint64_t Line[LINE_WORDS];

typedef struct Work {
    Line *lines;
    size_t share; /* lines for each thread, a multiple of MAX_STREAMS */
    size_t streams;
} Work;

/* Untouched pages would all be the kernel's one page of zeros. */
static bool fill_share(void *context, size_t index, uint32_t worker, Error *error) {
    (void)worker, (void)error;
    const Work *work = context;
    Line *lines = work->lines + index * work->share;
    for (size_t i = 0; i < work->share; i++) lines[i][0] = i;
    return true;
}

/* Loading one word brings its whole line in, so the result does not depend on the instruction set. */
static bool read_share(void *context, size_t index, uint32_t worker, Error *error) {
    (void)worker;
    const Work *work = context;
    Line *lines = work->lines + index * work->share;
    size_t length = work->share / work->streams;
    uint64_t sum = 0;
    for (unsigned pass = 0; pass < PASSES; pass++) {
        for (size_t i = 0; i < length; i++) {
            for (size_t at = i; at < work->share; at += length) {
                __builtin_prefetch(lines + at + PREFETCH_LINES);
                sum += *(volatile uint64_t *)lines[at];
            }
        }
    }
    return sum == PASSES / 2 * work->share * (work->share - 1) || fail(error, ERROR_IO, "the sum is wrong");
}

static bool measure(Work *work, uint32_t threads, Error *error) {
    if (!parallel_for(threads, threads, fill_share, work, error)) return false;
    double best = 0, bytes = (double)PASSES * threads * (double)work->share * sizeof(Line);
    size_t best_streams = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (work->streams = 1; work->streams <= MAX_STREAMS; work->streams *= 2) {
            double start = system_seconds();
            if (!parallel_for(threads, threads, read_share, work, error)) return false;
            double speed = bytes / (system_seconds() - start);
            if (speed > best) best = speed, best_streams = work->streams;
        }
    }
    printf("{\"bytes_per_s\": %.0f, \"threads\": %u, \"streams\": %zu}\n", best, threads, best_streams);
    return true;
}

/* 0 unless `text` is a number from 1 to `limit`. */
static uint32_t parse_count(const char *text, uint32_t limit) {
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    return *end || value > limit ? 0 : (uint32_t)value;
}

int main(int count, char **arguments) {
    uint32_t threads = count > 1 ? parse_count(arguments[1], MAX_THREADS) : system_cores();
    size_t megabytes = count > 2 ? parse_count(arguments[2], 1 << 20) : 1024;
    if (count > 3 || threads == 0 || megabytes == 0) {
        fputs("usage: weir-bandwidth [THREADS [MEGABYTES]]\n", stderr);
        return 2;
    }
    Work work = {.share = (megabytes << 20) / sizeof(Line) / threads / MAX_STREAMS * MAX_STREAMS};
    size_t bytes = (work.share * threads + PREFETCH_LINES) * sizeof(Line);
    work.lines = mem_map(bytes, true);
    Error error = {0};
    bool ok = (work.lines || fail_memory(&error)) && measure(&work, threads, &error);
    if (work.lines) mem_unmap(work.lines, bytes);
    if (!ok) fprintf(stderr, "weir-bandwidth: %s\n", error.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
