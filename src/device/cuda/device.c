/* The CUDA device: runs a compiled program on one stream, and replays decode steps as graphs. */
#include <string.h>

#include "device/cuda/card.h"
#include "device/cuda/follower.h"
#include "device/cuda/pool.h"
#include "device/cuda/status.h"
#include "device/cuda/sums.h"

enum {
    MOST_ROWS = 32768, /* a grid's second axis is short */
    GRAPH_COUNT = 96,
    LANDING_BYTES = 2 << 20,
    SMALL_ALLOCATIONS_BYTES = 48 << 20, /* an allowance for code, graphs, tables and a step's inputs */
    MOST_GRAPH_ROWS = 4 * DECODE_TILE   /* a longer step takes far more time than its launches do */
};

/* All that the launches of a whole step of decode rows depend on. */
typedef struct Shape {
    uint32_t kind, rows, sequences, selected, logged_rows, logged_row, helped;
} Shape;

typedef struct Graph {
    Shape shape;
    uint64_t last_use;
    cudaGraphExec_t executable;
} Graph;

typedef struct Cuda {
    Device device;
    const Program *program;
    DeviceConfig config;
    Gpu gpu;
    Compiled compiled;
    Uploader uploader;
    Pool pool;
    Batcher batcher;
    Follower follower;
    Sums sums;
    Graph graphs[GRAPH_COUNT];
    uint8_t *landing; /* pinned, for short reads such as a row of logits */
    uint64_t clock;
    const Step *step;
    uint32_t next, end; /* instructions */
} Cuda;

/* Any thread may call, and CUDA keeps the card for each. */
static Cuda *enter(Device *device) {
    Cuda *c = (Cuda *)device;
    cudaSetDevice((int)c->config.card);
    return c;
}

/* Decode reads streamed weights once, so it reads them from RAM. Prefill has them copied. */
static void launch_product(Cuda *c, const Instruction *in, RowSplit rows) {
    Gpu *gpu = &c->gpu;
    Product product = in->product;
    if (in->streamed_bytes && rows.decode < rows.total) {
        uint8_t *frame = c->compiled.regions[REGION_FRAME];
        gpu_note(gpu, cudaMemcpyAsync(frame, product.weights + in->streamed_from, in->streamed_bytes,
                                      cudaMemcpyHostToDevice, gpu->stream));
        product.weights = frame - in->streamed_from;
    }
    if (rows.decode) launch_product_decode(gpu, &product, (Rows){0, rows.decode});
    if (rows.decode < rows.total)
        launch_product_prefill(gpu, &product, (Rows){rows.decode, rows.total - rows.decode});
}

static void launch_recurrent(Cuda *c, const Instruction *in) {
    Gpu *gpu = &c->gpu;
    const Batch *batch = &c->batcher.batch;
    const float *x[OP_MAX_INPUTS];
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        x[i] = c->step->kind == STEP_REPLAY && in->log.widths[i]
                   ? in->log.rows[i] + (size_t)c->step->logged_row * in->log.widths[i]
                   : in->log.in[i];
    launch_log(gpu, &in->log, batch->logged_rows);
    Instruction own = *in;
    if (in->kind == OP_CONV) {
        own.conv.x = x[0];
        launch_conv(gpu, &own.conv, batch);
    } else if (in->kind == OP_DELTA) {
        own.delta.conv.x = x[0], own.delta.a = x[1], own.delta.b = x[2];
        launch_delta(gpu, &own.delta, batch);
    } else if (in->kind == OP_POOL) {
        own.pooling.x = x[0], own.pooling.gates = x[1];
        launch_pooling(gpu, &own.pooling, batch);
    } else {
        own.mamba.x = x[0], own.mamba.a = x[1];
        launch_mamba(gpu, &own.mamba, batch);
    }
}

static RunStatus launch_instruction(Cuda *c, const Instruction *in, MissingExperts *missing) {
    Gpu *gpu = &c->gpu;
    const Batch *batch = &c->batcher.batch;
    RowSplit rows = in->selected ? batch->selected_split : batch->split;
    if (rows.total == 0 || (c->step->kind == STEP_REPLAY && !op_is_recurrent(in->kind))) return RUN_DONE;
    switch (in->kind) {
    case OP_NGRAMS:
    case OP_CANVAS:
    case OP_INPUT: break; /* it came with the step */
    case OP_EMBED:
    case OP_LOOKUP: launch_embed(gpu, &in->embed, batch); break;
    case OP_NORM: launch_norm(gpu, &in->norm, rows.total); break;
    case OP_PROJECT: launch_product(c, in, rows); break;
    case OP_BIDIRECTIONAL:
    case OP_ATTENTION: launch_attention(gpu, &in->attention, batch); break;
    case OP_MIX: launch_mix(gpu, &in->mix, rows.total); break;
    case OP_SINKHORN: launch_sinkhorn(gpu, &in->rowwise, rows.total); break;
    case OP_LIKENESS: launch_likeness(gpu, &in->rowwise, rows.total); break;
    case OP_SUM: sums_launch(&c->sums, &in->sum, rows.total, gpu); break;
    case OP_KEEP: launch_keep(gpu, &in->keep, batch); break;
    case OP_INDEX: launch_index(gpu, &in->index, batch); break;
    case OP_SPARSE: launch_sparse(gpu, &in->sparse, batch); break;
    case OP_POOL:
    case OP_CONV:
    case OP_DELTA:
    case OP_MAMBA: launch_recurrent(c, in); break;
    case OP_RELATIVE: launch_relative(gpu, &in->relative, batch); break;
    case OP_ROUTE:
        if (route_reads_words(&in->choice.op))
            launch_route_by_word(gpu, &in->choice, batch);
        else
            launch_route(gpu, &in->choice, rows.total);
        break;
    case OP_EXPERTS: return pool_launch(&c->pool, in, rows, gpu, missing);
    case OP_TOP: launch_top(gpu, &in->choice, rows.total); break;
    default: launch_rowwise(gpu, &in->rowwise, batch, rows.total); break;
    }
    return RUN_DONE;
}

/* The product that is next to read many bytes, if that is so and it reads them on the card. */
static const Product *next_product(const Cuda *c) {
    const Instruction *in = c->compiled.instructions + c->next + 1;
    for (; in < c->compiled.instructions + c->end; in++) {
        if (in->kind == OP_EXPERTS || in->selected) break;
        if (in->kind == OP_PROJECT) return in->streamed_bytes || in->product.parts ? NULL : &in->product;
    }
    return NULL;
}

static RunStatus launch_layers(Cuda *c, uint32_t end_layer, MissingExperts *missing) {
    const Instruction *list = c->compiled.instructions;
    for (; c->next < c->end && list[c->next].layer < end_layer; c->next++) {
        const Instruction *after = c->next + 1 < c->end ? &list[c->next + 1] : NULL;
        c->gpu.next_is_patient = after && after->kind == OP_PROJECT && !after->selected;
        c->gpu.next_product = list[c->next].kind == OP_PROJECT ? next_product(c) : NULL;
        RunStatus status = launch_instruction(c, &list[c->next], missing);
        if (status != RUN_DONE) return status;
    }
    return RUN_DONE;
}

static cudaError_t capture(Cuda *c, cudaGraphExec_t *executable) {
    cudaGraph_t graph = NULL;
    MissingExperts none;
    cudaError_t status = cudaStreamBeginCapture(c->gpu.stream, cudaStreamCaptureModeRelaxed);
    if (status != cudaSuccess) return status;
    launch_layers(c, step_end_layer(c->program, c->step), &none);
    status = cudaStreamEndCapture(c->gpu.stream, &graph);
    if (c->gpu.failure != cudaSuccess) status = c->gpu.failure;
    if (status == cudaSuccess) status = cudaGraphInstantiate(executable, graph, 0);
    if (graph) cudaGraphDestroy(graph);
    return status;
}

/* A new shape replaces the one that has gone unused the longest. */
static cudaError_t launch_graph(Cuda *c) {
    const Step *step = c->step;
    Shape shape = {step->kind,
                   step->rows,
                   step->sequence_count,
                   step->selected_count,
                   c->batcher.batch.logged_rows,
                   step->logged_row,
                   c->pool.helped};
    Graph *graph = c->graphs;
    bool known = false;
    for (Graph *g = c->graphs; !known && g < c->graphs + GRAPH_COUNT; g++) {
        known = g->executable && memcmp(&g->shape, &shape, sizeof shape) == 0;
        if (known || g->last_use < graph->last_use) graph = g;
    }
    if (!known) {
        if (graph->executable) cudaGraphExecDestroy(graph->executable);
        *graph = (Graph){shape};
        cudaError_t status = capture(c, &graph->executable);
        if (status != cudaSuccess) return status;
    }
    graph->last_use = ++c->clock;
    c->next = c->end;
    return cudaGraphLaunch(graph->executable, c->gpu.stream);
}

static bool commit_pages(Cuda *c, uint64_t count, Error *error) {
    return growth_commit(&c->compiled.pages, count * c->compiled.page_bytes, c->gpu.stream, error);
}

static bool stage(Cuda *c, const Step *step, Error *error) {
    bool ok = batcher_stage(&c->batcher, step, &c->config, &c->compiled, &c->gpu, error) &&
              commit_pages(c, c->batcher.pages_used, error);
    c->step = step;
    Rows own = instructions_of(&c->compiled, step);
    c->end = own.first + own.count;
    c->next = ok ? own.first : c->end;
    c->pool.pending = false;
    c->pool.helped = c->pool.crew && step->kind != STEP_REPLAY && step->decode_rows == step->rows &&
                     step->rows <= MOST_HELPED_ROWS;
    c->gpu.failure = cudaSuccess;
    return ok;
}

static bool begin(Device *device, const Step *step, Error *error) {
    Cuda *c = enter(device);
    if (!stage(c, step, error)) return false;
    batcher_send(&c->batcher, &c->gpu);
    return cuda_ok(c->gpu.failure, "starting a step", error);
}

static RunStatus run(Device *device, uint32_t end_layer, MissingExperts *missing, Error *error) {
    Cuda *c = enter(device);
    if (c->next == c->end) return RUN_DONE;
    RowSplit rows = c->batcher.batch.split;
    bool replays = c->step->kind == STEP_REPLAY;
    bool whole = c->next == instructions_of(&c->compiled, c->step).first &&
                 end_layer >= step_end_layer(c->program, c->step) && (replays || pool_runs_alone(&c->pool));
    RunStatus status = RUN_DONE;
    if (c->pool.watch < WATCH_PICKS) pool_send_table(&c->pool, &c->gpu);
    if (c->pool.helped) crew_wake(c->pool.crew, &c->gpu);
    bool stops = c->compiled.has_sums && !c->sums.communicator && c->step->kind == STEP_MODEL;
    if (whole && !stops && !c->config.no_graph && rows.decode == rows.total && rows.total <= MOST_GRAPH_ROWS)
        gpu_note(&c->gpu, launch_graph(c));
    else
        status = launch_layers(c, end_layer, missing);
    bool complete = c->next == c->end;
    if (complete && !replays && c->pool.watch == WATCH_AFTERWARDS)
        pool_fetch_routes(&c->pool, rows.total, &c->gpu);
    if (!cuda_ok(c->gpu.failure, "running a step", error)) return RUN_FAILED;
    if (complete && c->compiled.slot_bytes) batcher_complete(&c->batcher, c->step);
    return status;
}

static bool finish(Device *device, Error *error) {
    Cuda *c = enter(device);
    cudaError_t status = cudaStreamSynchronize(c->gpu.stream);
    crew_rest(c->pool.crew);
    return cuda_ok(status, "running a step", error);
}

static bool follow(Device *device, const Step *next, const Draw *draws, int32_t *tokens, Error *error) {
    Cuda *c = enter(device);
    MissingExperts none;
    if (!stage(c, next, error)) return false;
    follower_launch(&c->follower, &c->batcher, draws, &c->gpu);
    if (run(device, c->program->layers, &none, error) != RUN_DONE ||
        !cuda_ok(cudaEventSynchronize(c->batcher.sent), "running a step", error))
        return false;
    memcpy(tokens, c->follower.op.tokens, next->rows * sizeof *tokens);
    for (uint32_t i = 0; c->compiled.slot_bytes && i < next->rows; i++)
        c->batcher.history[next->sequences[i].slot] ^= tokens[i] == DRAW_UNDECIDED;
    return true;
}

static void read_earlier(Device *device, ValueId value, uint32_t row, void *out) {
    follower_read(&((Cuda *)device)->follower, value, row, out);
}

static bool read_value(Device *device, ValueId value, uint32_t first_row, uint32_t rows, void *out,
                       Error *error) {
    Cuda *c = enter(device);
    size_t bytes = value_row_bytes(c->program, value);
    const uint8_t *from = (const uint8_t *)c->compiled.values[value] + first_row * bytes;
    bytes *= rows;
    if (is_sent_home(c->program, value)) return finish(device, error) && memcpy(out, from, bytes);
    void *to = bytes <= LANDING_BYTES ? c->landing : out;
    if (!cuda_ok(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, c->gpu.stream), "running a step",
                 error) ||
        !finish(device, error))
        return false;
    if (to != out) memcpy(out, to, bytes);
    return true;
}

static bool invite(Device *device, Ticket *ticket, Error *error) {
    enter(device);
    return sums_invite(ticket, error);
}

static bool join(Device *device, const Ticket *ticket, uint32_t rank, uint32_t count, Error *error) {
    Sums *sums = &enter(device)->sums;
    sums_leave(sums);
    return !ticket || sums_join(sums, ticket, rank, count, error);
}

static uint64_t unit_bytes(const Cuda *c, StateKind kind) {
    return kind == STATE_PAGED ? c->compiled.page_bytes : c->compiled.slot_bytes;
}

/* A saved slot ends in a word that says which of its convolution histories is current. */
static uint64_t state_bytes(const Device *device, StateKind kind) {
    uint64_t bytes = unit_bytes((const Cuda *)device, kind);
    return bytes + (bytes && kind == STATE_RECURRENT ? sizeof(uint32_t) : 0);
}

static uint8_t *find_unit(Cuda *c, StateKind kind, uint32_t unit, Error *error) {
    bool paged = kind == STATE_PAGED;
    if (paged && unit < c->config.pages && !commit_pages(c, unit + 1ull, error)) return NULL;
    if (unit < (paged ? c->config.pages : c->config.slots))
        return c->compiled.regions[paged ? REGION_PAGES : REGION_SLOTS] + unit * unit_bytes(c, kind);
    error_set(error, ERROR_INVALID_ARGUMENT, "there is no %s %u", paged ? "page" : "slot", unit);
    return NULL;
}

static bool move_unit(Cuda *c, StateKind kind, void *to, const void *from, Error *error) {
    return to && from &&
           cuda_ok(cudaMemcpyAsync(to, from, unit_bytes(c, kind), cudaMemcpyDefault, c->gpu.stream),
                   "moving state", error);
}

static bool copy_state(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error) {
    Cuda *c = enter(device);
    if (unit_bytes(c, kind) == 0 || to == from) return true;
    if (!move_unit(c, kind, find_unit(c, kind, to, error), find_unit(c, kind, from, error), error))
        return false;
    if (kind == STATE_RECURRENT) c->batcher.history[to] = c->batcher.history[from];
    return true;
}

static bool save_state(Device *device, StateKind kind, uint32_t unit, void *out, Error *error) {
    Cuda *c = enter(device);
    if (unit_bytes(c, kind) == 0) return true;
    if (!move_unit(c, kind, out, find_unit(c, kind, unit, error), error)) return false;
    if (kind == STATE_RECURRENT)
        memcpy((uint8_t *)out + unit_bytes(c, kind), &(uint32_t){c->batcher.history[unit]}, sizeof(uint32_t));
    return finish(device, error);
}

static bool load_state(Device *device, StateKind kind, uint32_t unit, const void *bytes, Error *error) {
    Cuda *c = enter(device);
    if (unit_bytes(c, kind) == 0) return true;
    if (!move_unit(c, kind, find_unit(c, kind, unit, error), bytes, error)) return false;
    if (kind == STATE_RECURRENT) c->batcher.history[unit] = ((const uint8_t *)bytes)[unit_bytes(c, kind)] & 1;
    return finish(device, error);
}

static uint64_t expert_bytes(const Device *device, uint32_t bank) {
    return ((const Cuda *)device)->pool.banks[bank].record.bytes;
}

static bool reserve_experts(Device *device, uint64_t bytes, Error *error) {
    return pool_reserve(&enter(device)->pool, bytes, error);
}

static bool place_experts(Device *device, const ExpertSlot *slots, size_t count, Error *error) {
    Cuda *c = enter(device);
    return pool_place(&c->pool, slots, count, &c->gpu, &c->uploader, error);
}

static bool extend_pool(Device *device, uint64_t bytes, Error *error) {
    Cuda *c = enter(device);
    return pool_extend(&c->pool, bytes, &c->config, error);
}

static bool pack(Device *device, const PackJob *job, Error *error) {
    Cuda *c = enter(device);
    Placement placement = {job->matrix, .to = pool_address(&c->pool, job->offset), .packs = true,
                           .in_ram = job->offset >= c->pool.bytes};
    return uploader_put(&c->uploader, placement, job, error);
}

static void map_experts(Device *device, const ExpertSlot *slots, size_t count) {
    pool_map(&((Cuda *)device)->pool, slots, count);
}

static bool copy_expert(Device *device, uint32_t bank, uint64_t to, uint64_t from, Error *error) {
    Cuda *c = enter(device);
    return cuda_ok(cudaMemcpyAsync(pool_address(&c->pool, to), pool_address(&c->pool, from),
                                   expert_bytes(device, bank), cudaMemcpyDefault, c->gpu.stream),
                   "moving an expert", error);
}

static void watch(Device *device, Watch level) {
    ((Cuda *)device)->pool.watch = level;
}

static void routing(Device *device, uint32_t bank, Routing *out) {
    const Cuda *c = (const Cuda *)device;
    *out = (Routing){c->batcher.batch.split.total, out->uses};
    pool_count_uses(&c->pool, bank, out->rows, out->uses);
}

static size_t kernels(const Device *device, KernelSlot *slots, size_t capacity) {
    return card_kernels(&((const Cuda *)device)->gpu, slots, capacity);
}

static void close_device(Device *device) {
    Cuda *c = enter(device);
    if (c->gpu.stream) cudaStreamSynchronize(c->gpu.stream);
    for (int i = 0; i < GRAPH_COUNT; i++)
        if (c->graphs[i].executable) cudaGraphExecDestroy(c->graphs[i].executable);
    sums_leave(&c->sums);
    cudaFreeHost(c->landing);
    batcher_close(&c->batcher);
    follower_close(&c->follower);
    pool_close(&c->pool);
    uploader_close(&c->uploader);
    compiled_free(&c->compiled);
    if (c->gpu.stream) cudaStreamDestroy(c->gpu.stream);
    mem_free(c);
}

_Static_assert((int)MOST_READERS <= MOST_UPLOAD_THREADS, "each reader has a lane");

static uint32_t upload_threads(const DeviceConfig *config) {
    return MAX(config->threads, FEWEST_READERS);
}

static bool load_weights(Cuda *c, Error *error) {
    if (!uploader_open(&c->uploader, c->program, &c->gpu, upload_threads(&c->config), error)) return false;
    for (uint32_t i = 0; i < c->compiled.placement_count; i++)
        if (!uploader_add(&c->uploader, c->compiled.placements[i], error)) return false;
    if (!uploader_flush(&c->uploader, error)) return false;
    if (c->program->bank_count == 0) uploader_close(&c->uploader);
    return true;
}

static bool start(Cuda *c, Error *error) {
    if (c->config.max_rows > MOST_ROWS)
        return fail(error, ERROR_INVALID_ARGUMENT, "a step on the GPU has at most %d rows", MOST_ROWS);
    return card_describe(&c->gpu, &c->config, error) &&
           cuda_ok(cudaStreamCreateWithFlags(&c->gpu.stream, cudaStreamNonBlocking), "starting", error) &&
           compile_program(&c->compiled, c->program, &c->config, &c->gpu, error) &&
           cuda_allocate_pinned(&c->landing, LANDING_BYTES, "results", error) &&
           batcher_open(&c->batcher, &c->config, error) &&
           follower_open(&c->follower, c->program, &c->config, &c->compiled, error) &&
           pool_open(&c->pool, c->program, &c->compiled, error) && load_weights(c, error);
}

static bool measure(const Program *program, const DeviceConfig *config, DeviceNeeds *needs, Error *error) {
    Gpu gpu;
    if (!card_describe(&gpu, config, error) || !compile_measure(program, config, &gpu, needs, error))
        return false;
    uint64_t loading = uploader_bytes(program, upload_threads(config));
    needs->staging = pool_staging_bytes(program);
    needs->scratch += 2 * loading + SMALL_ALLOCATIONS_BYTES;
    needs->host += loading + follower_bytes(program, config) + SMALL_ALLOCATIONS_BYTES;
    return true;
}

static void pin(void *memory, size_t bytes, bool pinned) {
    if ((pinned ? cudaHostRegister(memory, bytes, cudaHostRegisterPortable) : cudaHostUnregister(memory)) !=
        cudaSuccess)
        (void)cudaGetLastError(); /* which clears it */
}

__attribute__((visibility("default"))) DevicePluginEntry weir_device_plugin;

static Device *open_device(const Program *program, const DeviceConfig *config, Error *error) {
    Cuda *c = mem_alloc(1, sizeof *c);
    if (c) *c = (Cuda){{weir_device_plugin()}, program, *config};
    if (c ? start(c, error) : fail_memory(error)) return &c->device;
    if (c) close_device(&c->device);
    return NULL;
}

const DeviceApi *weir_device_plugin(void) {
    static const DeviceApi api = {
        .abi = DEVICE_ABI,
        .name = "cuda",
        .probe = card_probe,

        .measure = measure,
        .packed_bytes = placed_bytes,
        .pin = pin,
        .open = open_device,
        .close = close_device,
        .kernels = kernels,
        .expert_bytes = expert_bytes,
        .reserve_experts = reserve_experts,
        .place_experts = place_experts,
        .pack = pack,
        .map_experts = map_experts,
        .extend_pool = extend_pool,
        .copy_expert = copy_expert,
        .watch = watch,
        .routing = routing,
        .begin = begin,
        .run = run,
        .finish = finish,
        .read = read_value,
        .follow = follow,
        .read_earlier = read_earlier,
        .invite = invite,
        .join = join,
        .state_bytes = state_bytes,
        .copy_state = copy_state,
        .save_state = save_state,
        .load_state = load_state,
    };
    return &api;
}
