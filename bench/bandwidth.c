/* Measures how fast threads can read RAM, which is the ceiling on decode speed.
 *
 *   weir-bandwidth [THREADS [MEGABYTES]]
 *
 * A core that reads one stream waits on too few misses to fill the bus, so several counts of streams are
 * tried. Prints the best as JSON. The buffer has to be much larger than the last-level cache. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/system.h"
#include "base/team.h"
#include "device/cpu/fetch.h"

enum { MAX_THREADS = 1024, MAX_STREAMS = 8, PASSES = 6, LINE_WORDS = 8, PREFETCH_LINES = 48 };

typedef uint64_t Line[LINE_WORDS];

enum { MEGABYTE_LINES = (1 << 20) / sizeof(Line) };

/* The team's items are megabytes. */
typedef struct Work {
    Line *lines;
    size_t streams;
    _Atomic uint64_t sum;
} Work;

/* Untouched pages would all be the kernel's one page of zeros. */
static void fill(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Work *work = context;
    for (size_t i = (size_t)begin * MEGABYTE_LINES; i < (size_t)end * MEGABYTE_LINES; i++)
        work->lines[i][0] = 1;
}

/* Loading one word brings its whole line in, so the result does not depend on the instruction set. */
static void read_lines(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    Work *work = context;
    Line *lines = work->lines + (size_t)begin * MEGABYTE_LINES;
    size_t count = (size_t)(end - begin) * MEGABYTE_LINES, length = count / work->streams;
    uint64_t sum = 0;
    for (size_t i = 0; i < length; i++) {
        for (size_t at = i; at < count; at += length) {
            fetch(lines + at, PREFETCH_LINES * sizeof(Line));
            sum += *(volatile uint64_t *)lines[at];
        }
    }
    work->sum += sum;
}

static bool measure(Work *work, Team *team, uint32_t threads, uint32_t megabytes, Error *error) {
    team_run(team, megabytes, 1, fill, work);
    double best = 0;
    size_t best_streams = 0;
    for (unsigned pass = 0; pass < PASSES; pass++) {
        for (work->streams = 1; work->streams <= MAX_STREAMS; work->streams *= 2) {
            double start = system_seconds();
            work->sum = 0;
            team_run(team, megabytes, 1, read_lines, work);
            double speed = (double)megabytes * (1 << 20) / (system_seconds() - start);
            if (work->sum != (uint64_t)megabytes * MEGABYTE_LINES)
                return fail(error, ERROR_IO, "the sum is wrong");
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
    size_t bytes = (megabytes << 20) + PREFETCH_LINES * sizeof(Line);
    Work work = {mem_map(bytes, true)};
    Error error = {0};
    Team *team = work.lines || fail_memory(&error) ? team_open(threads, &error) : NULL;
    bool ok = team && measure(&work, team, threads, (uint32_t)megabytes, &error);
    team_close(team);
    if (work.lines) mem_unmap(work.lines, bytes);
    if (!ok) fprintf(stderr, "weir-bandwidth: %s\n", error.message);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
