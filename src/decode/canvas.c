#include "decode/canvas.h"

#include <math.h>
#include <stdlib.h>

#include "base/parallel.h"
#include "base/size.h"

/* DiffusionGemma's published settings. */
#define FIRST_TEMPERATURE 0.8
#define LAST_TEMPERATURE 0.4
#define ENTROPY_BOUND 0.1
#define SURE_ENTROPY 0.005

/* A hint leaves out the least likely tokens, as long as they cannot add up to more than this. */
#define NEGLIGIBLE 1e-4

enum {
    HINT_PARTS = 8 /* of the vocabulary, summed apart and then in order */,
    HINT_ROWS = 32 /* read at once */
};

/* What a step makes of one row. */
typedef struct Guess {
    uint32_t row;
    bool open; /* it is still masked */
    int32_t drawn, best, earlier_best;
    double luck;  /* what it is drawn by */
    double doubt; /* the entropy, or for a mask the improbability of what was drawn */
} Guess;

static bool is_uniform(const Canvas *c) {
    return c->diffusion->kind == DIFFUSION_UNIFORM;
}

static size_t hint_floats(const Canvas *c) {
    return (size_t)c->diffusion->block * c->diffusion->table.inputs;
}

bool canvas_open(Canvas *c, Error *error) {
    c->tokens = ARENA_NEW(&c->arena, int32_t, c->diffusion->block);
    c->guesses = ARENA_NEW(&c->arena, Guess, c->diffusion->block);
    c->hints = ARENA_NEW(&c->arena, float, hint_floats(c));
    return (c->tokens && c->guesses && c->hints) || fail_memory(error);
}

void canvas_close(Canvas *c) {
    arena_free(&c->arena);
    *c = (Canvas){0};
}

static int32_t noise(Canvas *c) {
    return is_uniform(c) ? (int32_t)random_below(&c->random, c->vocabulary) : c->mask;
}

void canvas_start(Canvas *c, uint32_t length, uint32_t steps) {
    c->length = length;
    c->step = 0;
    c->steps = is_uniform(c) ? steps : MIN(steps, length);
    for (uint32_t row = 0; row < length; row++) {
        c->tokens[row] = noise(c);
        c->guesses[row] = (Guess){row, true, .best = -1};
    }
}

typedef struct Update {
    Canvas *canvas;
    float *logits;
    size_t stride;
    float temperature;
    float *room; /* for each of the hint's parts: its sums, and rows of the table */
} Update;

static int32_t draw(const float *weights, uint32_t count, double total, double luck) {
    uint32_t token = 0;
    for (double left = luck * total; token + 1 < count && (left -= weights[token]) >= 0;) token++;
    return (int32_t)token;
}

/* Leaves the row as probabilities. */
static bool guess_row(void *context, size_t row, uint32_t worker, Error *error) {
    (void)worker;
    const Update *u = context;
    const Canvas *c = u->canvas;
    Guess *g = &c->guesses[row];
    float *x = u->logits + row * u->stride;
    if (!g->open) return true;
    g->earlier_best = g->best;
    g->best = 0;
    for (uint32_t i = 0; i < c->vocabulary; i++)
        if (x[i] > x[g->best]) g->best = (int32_t)i;
    float largest = x[g->best], heat = u->temperature > 0 ? u->temperature : 1;
    double total = 0, plain_total = 0, mean = 0;
    for (uint32_t i = 0; i < c->vocabulary; i++) {
        float score = (x[i] - largest) / heat;
        if (!is_uniform(c)) plain_total += expf(x[i] - largest);
        total += x[i] = expf(score);
        mean += x[i] * score;
    }
    if (!isfinite(total + mean))
        return fail(error, ERROR_BAD_MODEL,
                    "the model gave logits that are not numbers: its weights are probably damaged");
    g->drawn = u->temperature > 0 ? draw(x, c->vocabulary, total, g->luck) : g->best;
    g->doubt = is_uniform(c) ? log(total) - mean / total : log(plain_total) - heat * log((double)x[g->drawn]);
    for (uint32_t i = 0; i < c->vocabulary; i++) x[i] /= (float)total;
    return true;
}

static int by_doubt(const void *a, const void *b) {
    const Guess *first = a, *second = b;
    if (first->open != second->open) return second->open - first->open;
    return first->doubt < second->doubt   ? -1
           : first->doubt > second->doubt ? 1
                                          : (int)first->row - (int)second->row;
}

static int by_row(const void *a, const void *b) {
    return (int)((const Guess *)a)->row - (int)((const Guess *)b)->row;
}

/* The masks that are left are shared evenly among the steps that are left. Guesses are in order of doubt. */
static bool unmask(Canvas *c) {
    uint32_t open = 0;
    while (open < c->length && c->guesses[open].open) open++;
    uint32_t count = (uint32_t)nearbyint((double)open / (c->steps - c->step));
    for (Guess *g = c->guesses; g < c->guesses + count; g++) {
        c->tokens[g->row] = g->drawn;
        g->open = false;
    }
    return count == open;
}

/* The surest rows keep what they drew, and the others start again. */
static bool renoise(Canvas *c) {
    double doubts = 0;
    bool stable = true;
    for (uint32_t row = 0; row < c->length; row++) c->tokens[row] = noise(c);
    for (const Guess *g = c->guesses; g < c->guesses + c->length; doubts += g->doubt, g++) {
        if (doubts <= ENTROPY_BOUND) c->tokens[g->row] = g->drawn;
        stable &= g->best == g->earlier_best;
    }
    bool done = c->step + 1 == c->steps || (stable && doubts / c->length < SURE_ENTROPY);
    for (const Guess *g = c->guesses; done && g < c->guesses + c->length; g++) c->tokens[g->row] = g->best;
    return done;
}

static size_t part_floats(const Canvas *c) {
    return hint_floats(c) + (size_t)HINT_ROWS * c->diffusion->table.inputs;
}

static void add_row(float *restrict sums, const float *restrict row, float weight, size_t width) {
    for (size_t i = 0; i < width; i++) sums[i] += weight * row[i];
}

static bool sum_part(void *context, size_t part, uint32_t worker, Error *error) {
    (void)worker;
    const Update *u = context;
    const Canvas *c = u->canvas;
    size_t width = c->diffusion->table.inputs, end = (part + 1) * c->vocabulary / HINT_PARTS;
    float *sums = u->room + part * part_floats(c), *rows = sums + hint_floats(c),
          least = c->exact ? 0 : (float)(NEGLIGIBLE / c->vocabulary);
    for (size_t first = part * c->vocabulary / HINT_PARTS; first < end; first += HINT_ROWS) {
        size_t count = MIN(end - first, HINT_ROWS);
        bool read = false;
        for (size_t row = 0; row < c->length; row++) {
            for (size_t i = 0; i < count; i++) {
                float weight = u->logits[row * u->stride + first + i];
                if (weight < least) continue;
                if (!read && !(read = matrix_read_floats(&c->diffusion->table, (uint32_t)first,
                                                         (uint32_t)count, rows, error)))
                    return false;
                add_row(sums + row * width, rows + i * width, weight, width);
            }
        }
    }
    return true;
}

static bool make_hints(Update *u, uint32_t threads, Error *error) {
    Canvas *c = u->canvas;
    if (!(u->room = mem_alloc(HINT_PARTS * part_floats(c), sizeof *u->room))) return fail_memory(error);
    bool ok = parallel_for(threads, HINT_PARTS, sum_part, u, error);
    memset(c->hints, 0, hint_floats(c) * sizeof *c->hints);
    for (size_t part = 0; part < HINT_PARTS; part++)
        add_row(c->hints, u->room + part * part_floats(c), c->diffusion->factor, hint_floats(c));
    mem_free(u->room);
    return ok;
}

bool canvas_update(Canvas *c, float *logits, size_t stride, uint32_t threads, bool *done, Error *error) {
    double cooled = FIRST_TEMPERATURE - (FIRST_TEMPERATURE - LAST_TEMPERATURE) * c->step / c->steps;
    Update u = {c, logits, stride, is_uniform(c) ? (float)cooled : c->temperature};
    for (uint32_t row = 0; row < c->length; row++) c->guesses[row].luck = random_unit(&c->random);
    if (!parallel_for(threads, c->length, guess_row, &u, error)) return false;
    qsort(c->guesses, c->length, sizeof *c->guesses, by_doubt);
    *done = is_uniform(c) ? renoise(c) : unmask(c);
    qsort(c->guesses, c->length, sizeof *c->guesses, by_row);
    c->step++;
    return *done || !is_uniform(c) || make_hints(&u, threads, error);
}
