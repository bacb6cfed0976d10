#include "device/cuda/crew.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/system.h"
#include "base/team.h"
#include "device/cuda/host_product.h"
#include "device/cuda/status.h"

enum {
    MOST_THREADS = 12,
    GRAIN_TILES = 2,
    LEAST_TIMED_BYTES = 1 << 18, /* a smaller job shows only the team's delays */
    TRY_EVERY = 32,              /* steps, in one of which even a slow crew gets half, to show its speed */
    SPINS_PER_YIELD = 1024
};

typedef struct Trade {
    const Experts *experts; /* NULL if the crew does not take this bank */
    HostProduct *gate, *up, *down;
} Trade;

struct Crew {
    const Program *program;
    Log log;
    Trade *trades; /* [bank] */
    Help help;
    HostSpan *inputs, *hidden; /* [row], and [errand] */
    Arena arena;

    Team *team;
    pthread_t leader;
    bool started;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    atomic_bool awake, closing;

    double link_speed;
    _Atomic double speed; /* bytes a second */
    uint64_t steps, errands;
    uint32_t share; /* as the card has it */
};

static size_t spans_of(const Packed *matrix) {
    return (size_t)matrix->units * (UNIT_WIDTH / SPAN_WIDTH);
}

static void multiply(HostProduct *product, const Packed *matrix, const Errand *errand, size_t tile,
                     const HostSpan *x, float out[TILE_ROWS]) {
    product(errand->record + matrix->offset + tile * matrix->units * matrix->unit_bytes, matrix->units, x,
            out);
}

static float with_terms(const Matrix *matrices, const float *biases, size_t expert, size_t column, float y) {
    return y * matrix_scale(&matrices[expert]) + (biases ? biases[expert * matrices->outputs + column] : 0);
}

static float hidden_value(const ExpertBank *bank, ExpertsOp op, uint32_t expert, size_t column, float up,
                          float gate) {
    up = with_terms(bank->up, bank->up_bias, expert, column, up);
    if (!bank->gate)
        gate = up, up = 1;
    else
        gate = with_terms(bank->gate, bank->gate_bias, expert, column, gate);
    GateLimits most = op.limits;
    if (most.up > 0) gate = fminf(gate, most.gate), up = fmaxf(-most.up, fminf(most.up, up)) + most.lift;
    return up * (float)activation_of(op.activation, gate);
}

/* Items are [errand][run of TILE_ROWS inputs of the last product]. */
static void hidden_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Crew *crew = context;
    const Mailbox *box = crew->help.mailbox;
    const Trade *trade = &crew->trades[box->bank];
    const Experts *e = trade->experts;
    size_t runs = (size_t)e->down.units * (UNIT_WIDTH / TILE_ROWS);
    for (size_t item = begin; item < end; item++) {
        const Errand *errand = &box->errands[item / runs];
        const HostSpan *x = crew->inputs + errand->entry / e->route.picks * spans_of(&e->up);
        size_t tile = item % runs;
        float up[TILE_ROWS] = {0}, gate[TILE_ROWS] = {0};
        if (tile < e->up.tiles) {
            multiply(trade->up, &e->up, errand, tile, x, up);
            if (trade->gate) multiply(trade->gate, &e->gate, errand, tile, x, gate);
            for (size_t i = 0; i < TILE_ROWS; i++)
                up[i] = hidden_value(&crew->program->banks[box->bank], e->op, errand->expert,
                                     tile * TILE_ROWS + i, up[i], gate[i]);
        }
        host_spans_set(crew->hidden + item / runs * spans_of(&e->down), (uint32_t)tile * TILE_ROWS, up);
    }
}

/* Items are [errand][tile]. */
static void output_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Crew *crew = context;
    const Trade *trade = &crew->trades[crew->help.mailbox->bank];
    const Packed *down = &trade->experts->down;
    for (size_t item = begin; item < end; item++) {
        size_t errand = item / down->tiles, tile = item % down->tiles;
        multiply(trade->down, down, &crew->help.mailbox->errands[errand], tile,
                 crew->hidden + errand * spans_of(down),
                 crew->help.outputs + errand * round_up(down->outputs, UNIT_WIDTH) + tile * TILE_ROWS);
    }
}

static void read_inputs(Crew *crew, const Experts *e) {
    const Mailbox *box = crew->help.mailbox;
    uint32_t width = e->up.units * UNIT_WIDTH, done = 0;
    for (const Errand *errand = box->errands; errand < box->errands + box->count; errand++) {
        size_t row = errand->entry / e->route.picks;
        for (uint32_t first = 0; !(done >> row & 1) && first < width; first += TILE_ROWS) {
            float values[TILE_ROWS];
            for (size_t i = 0; i < TILE_ROWS; i++)
                values[i] = crew->help.inputs[row * width + first + i] * box->factors[row];
            host_spans_set(crew->inputs + row * spans_of(&e->up), first, values);
        }
        done |= 1u << row;
    }
}

static void serve(Crew *crew) {
    const Mailbox *box = crew->help.mailbox;
    const Experts *e = crew->trades[box->bank].experts;
    double start = system_seconds();
    read_inputs(crew, e);
    team_run(crew->team, box->count * e->down.units * (UNIT_WIDTH / TILE_ROWS), 1, hidden_job, crew);
    team_run(crew->team, box->count * e->down.tiles, GRAIN_TILES, output_job, crew);
    uint64_t bytes = box->count * (e->down.offset + packed_bytes(&e->down));
    /* Times are averaged, and not speeds, so that a thread that has lost its core counts in full. */
    if (bytes >= LEAST_TIMED_BYTES)
        crew->speed = 1 / (0.99 / crew->speed + 0.01 * (system_seconds() - start) / (double)bytes);
    crew->errands += box->count;
}

static void *lead(void *context) {
    Crew *crew = context;
    Mailbox *box = crew->help.mailbox;
    for (uint32_t spins = 0, answered = 0; !crew->closing;) {
        if (__atomic_load_n(&box->asked, __ATOMIC_ACQUIRE) != answered) {
            serve(crew);
            __atomic_store_n(&box->answered, ++answered, __ATOMIC_RELEASE);
        } else if (!crew->awake) {
            pthread_mutex_lock(&crew->lock);
            while (!crew->awake && !crew->closing) pthread_cond_wait(&crew->woken, &crew->lock);
            pthread_mutex_unlock(&crew->lock);
        } else if (++spins % SPINS_PER_YIELD == 0) {
            team_keep_awake(crew->team);
            sched_yield();
        }
    }
    return NULL;
}

static void raise_flag(Crew *crew, atomic_bool *flag) {
    pthread_mutex_lock(&crew->lock);
    *flag = true;
    pthread_cond_signal(&crew->woken);
    pthread_mutex_unlock(&crew->lock);
}

void crew_wake(Crew *crew, Gpu *gpu) {
    if (!crew || crew->awake) return;
    raise_flag(crew, &crew->awake);
    uint32_t share =
        (uint32_t)lround(WHOLE_SHARE / 16.0 * crew->speed / (crew->speed + crew->link_speed)) * 16;
    if (crew->steps++ % TRY_EVERY == 0) share = MAX(share, WHOLE_SHARE / 2);
    if (share == crew->share) return;
    crew->share = share;
    gpu_note(gpu, cudaMemcpyAsync(&crew->help.receipt->share, &share, sizeof share, cudaMemcpyHostToDevice,
                                  gpu->stream));
}

void crew_rest(Crew *crew) {
    if (crew) crew->awake = false;
}

Help crew_help(const Crew *crew, uint32_t bank, uint32_t rows) {
    const Experts *e = crew ? crew->trades[bank].experts : NULL;
    return e && rows <= MOST_HELPED_ROWS && rows * e->route.picks <= MOST_ERRANDS ? crew->help : (Help){0};
}

/* Returns the most units that a row has in any bank that the crew takes. */
static size_t find_trades(Crew *crew, const Compiled *compiled) {
    size_t units = 0;
    for (const Instruction *in = compiled->instructions;
         in < compiled->instructions + compiled->instruction_count; in++) {
        const Experts *e = &in->experts;
        if (in->kind != OP_EXPERTS) continue;
        Trade trade = {e, e->gate.outputs ? host_product_for(e->gate.format) : NULL,
                       host_product_for(e->up.format), host_product_for(e->down.format)};
        if (!trade.up || !trade.down || (e->gate.outputs && !trade.gate) || e->down.outputs % TILE_ROWS)
            continue;
        crew->trades[in->bank] = trade;
        units = MAX(units, MAX(MAX(e->up.units, e->down.units), ceil_div(e->down.outputs, UNIT_WIDTH)));
    }
    return units;
}

static bool start(Crew *crew, size_t units, uint32_t threads, Error *error) {
    Help *help = &crew->help;
    size_t row_bytes = units * UNIT_WIDTH * sizeof(float), spans = units * (UNIT_WIDTH / SPAN_WIDTH);
    crew->inputs = ARENA_NEW(&crew->arena, HostSpan, MOST_HELPED_ROWS * spans);
    crew->hidden = ARENA_NEW(&crew->arena, HostSpan, MOST_ERRANDS * spans);
    if (!crew->inputs || !crew->hidden) return fail_memory(error);
    if (!cuda_allocate_pinned(&help->mailbox, sizeof(Mailbox), "the CPU's experts", error) ||
        !cuda_allocate_pinned(&help->inputs, MOST_HELPED_ROWS * row_bytes, "the CPU's experts", error) ||
        !cuda_allocate_pinned(&help->outputs, MOST_ERRANDS * row_bytes, "the CPU's experts", error) ||
        !cuda_allocate(&help->receipt, sizeof(Receipt), "the CPU's experts", error) ||
        !cuda_ok(cudaMemcpy(help->receipt, &(Receipt){0}, sizeof(Receipt), cudaMemcpyHostToDevice),
                 "starting", error) ||
        !cuda_ok(cudaDeviceSynchronize(), "starting", error) || !(crew->team = team_open(threads, error)))
        return false;
    *help->mailbox = (Mailbox){0};
    crew->started = pthread_create(&crew->leader, NULL, lead, crew) == 0;
    return crew->started || fail(error, ERROR_OUT_OF_MEMORY, "cannot start a thread");
}

bool crew_open(Crew **crew, const Compiled *compiled, const Program *program, const DeviceConfig *config,
               double link_speed, Error *error) {
    Crew *c = mem_alloc(1, sizeof *c);
    *crew = NULL;
    if (!c) return fail_memory(error);
    *c = (Crew){program,
                config->log,
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .woken = PTHREAD_COND_INITIALIZER,
                .link_speed = link_speed,
                .speed = link_speed};
    bool ok = (c->trades = ARENA_NEW(&c->arena, Trade, program->bank_count)) || fail_memory(error);
    size_t units = ok ? find_trades(c, compiled) : 0;
    /* The host's own thread spins too, while it waits for the card. */
    if (units && (ok = start(c, units, MIN(MAX(config->threads, 2) - 1, MOST_THREADS), error)))
        return *crew = c, true;
    crew_close(c);
    return ok;
}

void crew_close(Crew *crew) {
    if (!crew) return;
    raise_flag(crew, &crew->closing);
    if (crew->started) pthread_join(crew->leader, NULL);
    if (crew->errands)
        log_line(&crew->log, LOG_DEBUG,
                 "CPU threads computed %llu experts, at %.0f GB/s beside the bus's %.0f",
                 (unsigned long long)crew->errands, crew->speed / 1e9, crew->link_speed / 1e9);
    team_close(crew->team);
    cudaFreeHost(crew->help.mailbox);
    cudaFreeHost(crew->help.inputs);
    cudaFreeHost(crew->help.outputs);
    cudaFree(crew->help.receipt);
    arena_free(&crew->arena);
    mem_free(crew);
}
