/* Times the CPU's matrix products alone, for each weight format.
 *
 *   weir-products [THREADS [FORMAT [ROWS]]]
 *
 * Decode is one row through weights that are much larger than the last-level cache. Prefill is a block of
 * ROWS rows. Packing is on one thread. Each figure is the best of a few passes. FORMAT may be "all". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/system.h"
#include "base/team.h"
#include "device/cpu/kernels.h"

enum { INPUTS = 2560, GROUPS = INPUTS / GROUP_WEIGHTS, ITEM_OUTPUTS = 256, MAX_THREADS = 1024, PASSES = 6 };
enum { WEIGHT_BYTES = 256 << 20, PREFILL_ITEMS = 32 };

typedef struct Trial {
    const Kernels *kernels;
    Format format;
    uint32_t rows;
    uint8_t *weights;
    _Alignas(64) QuantGroup groups[GROUPS * BLOCK_ROWS];
    float x[BLOCK_ROWS][INPUTS + MAX_LANES];
} Trial;

static size_t item_bytes(const Trial *t) {
    return ITEM_OUTPUTS * format_bytes(t->format, INPUTS);
}

static void multiply(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Trial *t = context;
    _Alignas(64) float out[BLOCK_ROWS][ITEM_OUTPUTS + MAX_LANES];
    uint32_t panels = ITEM_OUTPUTS / t->kernels->lanes;
    Product product = {NULL,    item_bytes(t) / panels, panels,    INPUTS, t->rows,
                       t->x[0], COUNT_OF(t->x[0]),      t->groups, out[0], COUNT_OF(out[0]),
                       true};
    for (size_t item = begin; item < end; item++) {
        product.weights = t->weights + item * item_bytes(t);
        t->kernels->project[t->format](&product);
    }
}

static void pack(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Trial *t = context;
    _Alignas(64) uint8_t panel[MAX_LANES * INPUTS * sizeof(float)];
    size_t bytes = t->kernels->lanes * format_bytes(t->format, INPUTS);
    for (size_t at = begin * item_bytes(t); at < end * item_bytes(t); at += bytes)
        pack_panel(t->format, INPUTS, t->kernels->lanes, t->weights + at, panel);
}

static double items_per_second(Team *team, TeamJob *job, Trial *t, uint32_t items, uint32_t grain) {
    double best = 0;
    for (unsigned pass = 0; pass < PASSES; pass++) {
        double start = system_seconds();
        team_run(team, items, grain, job, t);
        double speed = items / (system_seconds() - start);
        best = MAX(best, speed);
    }
    return best;
}

static double time_product(Team *team, Trial *t, uint32_t rows, uint32_t items) {
    t->rows = rows;
    for (size_t row = 0; row < rows; row++) t->kernels->quantise(t->x[row], GROUPS, t->groups + row, rows);
    return items_per_second(team, multiply, t, items, 1);
}

static void time_format(Team *team, Trial *t, uint32_t rows) {
    double bytes = (double)item_bytes(t) / 1e9, weights = ITEM_OUTPUTS * INPUTS / 1e9;
    uint32_t all = WEIGHT_BYTES / item_bytes(t);
    double decode = time_product(team, t, 1, all);
    double prefill = time_product(team, t, rows, MIN(all, PREFILL_ITEMS * BLOCK_ROWS / rows));
    double packing = items_per_second(team, pack, t, 8, 8);
    printf("| %-7s | %11.1f | %11.1f | %14.0f | %12.1f |\n", format_traits(t->format)->name, decode * bytes,
           decode * weights, prefill * weights * rows, packing * bytes);
}

/* Any bytes are a panel, and no kernel's speed depends on them. */
static void fill(Trial *t) {
    Random random = {1};
    for (size_t at = 0; at < WEIGHT_BYTES; at += sizeof(uint64_t))
        memcpy(t->weights + at, &(uint64_t){random_bits(&random)}, sizeof(uint64_t));
    for (size_t row = 0; row < BLOCK_ROWS; row++)
        for (size_t i = 0; i < INPUTS; i++) t->x[row][i] = (float)random_unit(&random) - 0.5f;
}

int main(int count, char **arguments) {
    unsigned long threads = count > 1 ? strtoul(arguments[1], NULL, 10) : system_cores();
    unsigned long rows = count > 3 ? strtoul(arguments[3], NULL, 10) : BLOCK_ROWS;
    const char *only = count > 2 && strcmp(arguments[2], "all") != 0 ? arguments[2] : NULL;
    bool known = !only;
    for (Format format = 0; only && format < FORMAT_COUNT; format++)
        known |= strcmp(only, format_traits(format)->name) == 0;
    if (count > 4 || threads - 1 >= MAX_THREADS || rows - 1 >= BLOCK_ROWS || !known) {
        fprintf(stderr, "usage: weir-products [THREADS [FORMAT [ROWS, up to %d]]]\n", BLOCK_ROWS);
        return 2;
    }
    static Trial t;
    const Kernels *tables[MAX_VARIANTS];
    t.kernels = tables[usable_kernels(tables) - 1];
    t.weights = mem_map(WEIGHT_BYTES, true);
    Error error;
    Team *team = t.weights || fail_memory(&error) ? team_open((uint32_t)threads, &error) : NULL;
    if (!team) return fprintf(stderr, "weir-products: %s\n", error.message), EXIT_FAILURE;
    fill(&t);
    printf("%s, %lu threads\n\n| Format  | Decode GB/s | G weights/s | Prefill GMAC/s | Packing GB/s |\n",
           t.kernels->description, threads);
    puts("|---------|------------:|------------:|---------------:|-------------:|");
    for (t.format = 0; t.format < FORMAT_COUNT; t.format++)
        if (!only || strcmp(only, format_traits(t.format)->name) == 0) time_format(team, &t, (uint32_t)rows);
    team_close(team);
    mem_unmap(t.weights, WEIGHT_BYTES);
    return EXIT_SUCCESS;
}
