/* The WebGPU device: the same shaders for a browser, and for any card that has a Vulkan driver. */
#include <ctype.h>
#include <pthread.h>
#include <stdio.h>

#include "device/webgpu/packing.h"
#include "device/webgpu/webgpu.h"

enum {
    MOST_BUFFER_BYTES = 0x7FFFF000,
    MOST_SHARDS = 1024,
    /* Allowances, since nothing says: for the driver on the GPU, and in RAM for it and for what is on its
       way. */
    DRIVER_BYTES = 64 << 20,
    DRIVER_RAM_BYTES = FILES_CROSS_THREADS ? 320 << 20 : 0
};

static bool find_adapter(Adapter *adapter, Error *error) {
    if (!shim_start(adapter, error)) return false;
    adapter->most_buffer_bytes =
        MIN(adapter->most_buffer_bytes, MOST_BUFFER_BYTES) / RECORD_BYTES * RECORD_BYTES;
    return true;
}

static bool probe(uint32_t card, DeviceInfo *info, Error *error) {
    Adapter adapter;
    if (card) return fail(error, ERROR_DEVICE, "WebGPU uses one GPU, which is number 0");
    if (!find_adapter(&adapter, error)) return false;
    *info = (DeviceInfo){.free_bytes = adapter.free_bytes,
                         DRIVER_BYTES,
                         DRIVER_RAM_BYTES,
                         .cards = 1,
                         .variants = {PLAIN_VARIANT, HALVES_VARIANT},
                         adapter.has_halves ? 2 : 1,
                         .doubtful = !adapter.worthwhile};
    snprintf(info->description, sizeof info->description, "%s", adapter.name);
    return true;
}

static uint32_t turn_count(const DeviceConfig *config) {
    return MAX(config->max_rows / DECODE_TILE + 1, MOST_SHARDS);
}

static uint64_t shared_bytes(const Compiled *c, const DeviceConfig *config, Binding binding) {
    const uint64_t bytes[BINDINGS] = {c->launches.count * RECORD_BYTES,
                                      (uint64_t)turn_count(config) * RECORD_BYTES,
                                      batch_most_words(config) * sizeof(uint32_t),
                                      c->vectors.count * sizeof(float),
                                      c->slot_count * sizeof(uint64_t),
                                      [BIND_VALUES] = c->value_bytes};
    return MAX(bytes[binding], RECORD_BYTES);
}

static uint64_t largest_unit(const Compiled *c) {
    return MAX(MAX(c->unit_bytes[STATE_PAGED], c->unit_bytes[STATE_RECURRENT]), sizeof(uint32_t));
}

static bool measure(const Program *program, const DeviceConfig *config, DeviceNeeds *needs, Error *error) {
    Adapter adapter;
    Compiled c = {0};
    bool ok = find_adapter(&adapter, error) && compile_program(&c, program, config, &adapter, error);
    *needs = (DeviceNeeds){.scratch = largest_unit(&c),
                           .page = c.unit_bytes[STATE_PAGED],
                           .slot = c.unit_bytes[STATE_RECURRENT],
                           .host = lane_count(config) * lane_bytes(program) +
                                   (given_floats(&c) + c.vectors.count) * sizeof(float) + c.arena.total};
    for (Binding binding = 0; binding < BINDINGS; binding++)
        *(binding == BIND_VECTORS ? &needs->weights : &needs->scratch) += shared_bytes(&c, config, binding);
    for (size_t i = 0; i < c.regions.count; i++) {
        const Store *s = &c.regions.items[i];
        if (s->use != STORE_STATE) *(s->use == STORE_WEIGHTS ? &needs->weights : &needs->scratch) += s->bytes;
    }
    compiled_free(&c);
    return ok;
}

static void close_device(Device *device) {
    WebGpu *g = (WebGpu *)device;
    for (size_t i = 0; g->regions && i < g->compiled.regions.count; i++) unbind(g->regions[i]);
    for (size_t i = 0; g->pipelines && i < g->compiled.shaders.count; i++)
        shim_release(NULL, g->pipelines[i], NULL);
    for (Binding binding = 0; binding < BINDINGS; binding++) shim_release(g->shared[binding], NULL, NULL);
    shim_release(g->unit, NULL, g->plain);
    pool_close(&g->pool);
    if (g->unit) shim_wait(NULL, 0, NULL, 0, &(Error){0}); /* which frees them */
    compiled_free(&g->compiled);
    arena_free(&g->arena);
    mem_free(g);
}

static bool make_regions(WebGpu *g, Error *error) {
    for (size_t i = 0; i < g->compiled.regions.count; i++) {
        const Store *s = &g->compiled.regions.items[i];
        uint64_t bytes = s->bytes * (s->use != STORE_STATE    ? 1
                                     : s->kind == STATE_PAGED ? g->config.pages
                                                              : g->config.slots);
        if (bytes > g->adapter.most_buffer_bytes) {
            error_set(error, ERROR_UNSUPPORTED,
                      "one layer's context takes %llu MB, which is too much for this GPU's buffers",
                      (unsigned long long)(bytes / 1000000));
            return fail_remedy(error, "Shorten the context.");
        }
        g->regions[i] = bind_buffer(g, s->use == STORE_WEIGHTS ? BIND_WEIGHTS : BIND_STATE, bytes);
    }
    return shim_wait(NULL, 0, NULL, 0, error);
}

static bool send_constants(WebGpu *g, Error *error) {
    enum { RECORD_WORDS = RECORD_BYTES / sizeof(uint32_t) };
    const Compiled *c = &g->compiled;
    uint32_t turns = turn_count(&g->config),
             *records = mem_alloc(MAX(turns, c->launches.count), RECORD_BYTES);
    if (!records) return fail_memory(error);
    for (size_t i = 0; i < turns; i++) records[i * RECORD_WORDS] = (uint32_t)i;
    shim_write(g->shared[BIND_TURNS], 0, records, turns * RECORD_BYTES);
    for (size_t i = 0; i < c->launches.count; i++)
        memcpy(records + i * RECORD_WORDS, c->launches.items[i].params, sizeof c->launches.items->params);
    shim_write(g->shared[BIND_PARAMS], 0, records, (uint32_t)c->launches.count * RECORD_BYTES);
    shim_write(g->shared[BIND_VECTORS], 0, c->vectors.items, (uint32_t)(c->vectors.count * sizeof(float)));
    mem_free(records);
    return true;
}

static bool start(WebGpu *g, Error *error) {
    const Compiled *c = &g->compiled;
    if (!find_adapter(&g->adapter, error) ||
        !compile_program(&g->compiled, g->program, &g->config, &g->adapter, error))
        return false;
    g->regions = ARENA_NEW(&g->arena, Bound, c->regions.count + 1);
    g->copies = ARENA_NEW(&g->arena, Copy, c->regions.count + 1);
    g->pipelines = ARENA_NEW(&g->arena, ShimPipeline *, c->shaders.count + 1);
    g->batch = ARENA_NEW(&g->arena, uint32_t, batch_most_words(&g->config));
    g->given = ARENA_NEW(&g->arena, float, given_floats(c));
    g->lanes = arena_alloc(&g->arena, lane_count(&g->config), g->lane_bytes = lane_bytes(g->program));
    if (!g->regions || !g->copies || !g->pipelines || !g->batch || !g->given || !g->lanes || !pool_open(g))
        return fail_memory(error);
    for (Binding binding = 0; binding < BINDINGS; binding++)
        g->shared[binding] = shim_buffer((uint32_t)shared_bytes(c, &g->config, binding));
    g->unit = shim_buffer((uint32_t)largest_unit(c));
    g->plain = shim_group(g->shared);
    return make_regions(g, error) && send_constants(g, error) && load_weights(g, error);
}

static Device *open_device(const Program *program, const DeviceConfig *config, Error *error) {
    WebGpu *g = mem_alloc(1, sizeof *g);
    if (g) *g = (WebGpu){{webgpu_device()}, program, *config};
    if (g ? start(g, error) : fail_memory(error)) return &g->device;
    if (g) close_device(&g->device);
    return NULL;
}

static bool begin(Device *device, const Step *step, Error *error) {
    WebGpu *g = (WebGpu *)device;
    bool drafts = step->kind == STEP_DRAFT;
    g->step = step;
    g->pool.pending = g->broken = false;
    g->end = drafts ? (uint32_t)g->compiled.launches.count : g->compiled.draft_start;
    bool ok = batch_send(g, error);
    g->next = !ok ? g->end : drafts ? g->compiled.draft_start : 0;
    return ok;
}

static bool finish(Device *device, Error *error) {
    return shim_wait(NULL, 0, NULL, 0, error) &&
           (!((WebGpu *)device)->broken || fail(error, ERROR_DEVICE, "the GPU cannot make a shader"));
}

static RunStatus run(Device *device, uint32_t end_layer, MissingExperts *missing, Error *error) {
    WebGpu *g = (WebGpu *)device;
    const Launch *launches = g->compiled.launches.items;
    RunStatus status = RUN_DONE;
    while (status == RUN_DONE && g->next < g->end && launches[g->next].layer < end_layer) {
        uint32_t region = launches[g->next].region;
        if (region == IN_POOL)
            status = pool_launch(g, missing, error);
        else
            queue_launch(g, g->next++, region == NO_REGION ? g->plain : g->regions[region].group, 0);
    }
    queue_flush(g);
    return g->broken && status != RUN_FAILED && !finish(device, error) ? RUN_FAILED : status;
}

static bool read_value(Device *device, ValueId value, uint32_t first_row, uint32_t rows, void *out,
                       Error *error) {
    const WebGpu *g = (const WebGpu *)device;
    uint64_t bytes = value_row_bytes(g->program, value),
             offset = g->compiled.buffers.items[g->compiled.buffer_of[value]].offset;
    return shim_wait(g->shared[BIND_VALUES], (uint32_t)(offset + first_row * bytes), out,
                     (uint32_t)(rows * bytes), error);
}

static uint64_t state_bytes(const Device *device, StateKind kind) {
    return ((const WebGpu *)device)->compiled.unit_bytes[kind];
}

/* Between `unit` and the states' own buffers. */
static bool move_unit(WebGpu *g, StateKind kind, uint32_t number, bool gathers, Error *error) {
    uint32_t count = 0, at = 0;
    if (!g->compiled.unit_bytes[kind]) return true;
    if (number >= (kind == STATE_PAGED ? g->config.pages : g->config.slots))
        return fail(error, ERROR_INVALID_ARGUMENT, "there is no %s %u", kind == STATE_PAGED ? "page" : "slot",
                    number);
    for (size_t i = 0; i < g->compiled.regions.count; i++) {
        const Store *s = &g->compiled.regions.items[i];
        uint32_t bytes = (uint32_t)s->bytes;
        if (s->use != STORE_STATE || s->kind != kind) continue;
        g->copies[count++] = gathers ? (Copy){g->unit, g->regions[i].buffer, at, number * bytes, bytes}
                                     : (Copy){g->regions[i].buffer, g->unit, number * bytes, at, bytes};
        at += bytes;
    }
    shim_copy(g->copies, count);
    return true;
}

static bool copy_state(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error) {
    return move_unit((WebGpu *)device, kind, from, true, error) &&
           move_unit((WebGpu *)device, kind, to, false, error);
}

static bool save_state(Device *device, StateKind kind, uint32_t unit, void *out, Error *error) {
    WebGpu *g = (WebGpu *)device;
    return move_unit(g, kind, unit, true, error) &&
           shim_wait(g->unit, 0, out, (uint32_t)state_bytes(device, kind), error);
}

static bool load_state(Device *device, StateKind kind, uint32_t unit, const void *bytes, Error *error) {
    WebGpu *g = (WebGpu *)device;
    shim_write(g->unit, 0, bytes, (uint32_t)state_bytes(device, kind));
    return move_unit(g, kind, unit, false, error);
}

static uint64_t expert_bytes(const Device *device, uint32_t bank) {
    return expert_size(&((const WebGpu *)device)->program->banks[bank], packed_matrix_bytes);
}

static void watch(Device *device, Watch level) {
    ((WebGpu *)device)->pool.watch = level;
}

/* Slots' names outlive a device. */
static char slot_names[KERNEL_COUNT][FORMAT_COUNT][32];

static void name_slots(void) {
    for (int i = 0; i < KERNEL_COUNT * FORMAT_COUNT; i++) {
        char *name = slot_names[i / FORMAT_COUNT][i % FORMAT_COUNT];
        snprintf(name, sizeof **slot_names, "%s_%s_wgsl", kernel_names[i / FORMAT_COUNT],
                 format_traits(i % FORMAT_COUNT)->name);
        for (; *name; name++) *name = (char)tolower(*name);
    }
}

static bool has_slot(const WebGpu *g, Kernel kernel, Format format) {
    bool halves = uses_halves(&g->adapter, &g->config);
    if (kernel == KERNEL_GEMM || kernel == KERNEL_GEMM16)
        return (kernel == KERNEL_GEMM16) == (halves && packing_of(format).scheme);
    return kernel == KERNEL_MATVEC || (format == 0 && (halves || kernel != KERNEL_NARROW));
}

static size_t kernels(const Device *device, KernelSlot *slots, size_t capacity) {
    static pthread_once_t named = PTHREAD_ONCE_INIT;
    const WebGpu *g = (const WebGpu *)device;
    bool used[KERNEL_COUNT][FORMAT_COUNT] = {{false}};
    size_t count = 0;
    pthread_once(&named, name_slots);
    for (size_t i = 0; i < g->compiled.shaders.count; i++)
        used[g->compiled.shaders.items[i].kernel][g->compiled.shaders.items[i].format] |=
            g->pipelines[i] != NULL;
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++)
        for (Format format = 0; format < FORMAT_COUNT; format++)
            if (has_slot(g, kernel, format) && count++ < capacity)
                slots[count - 1] = (KernelSlot){slot_names[kernel][format], used[kernel][format]};
    return count;
}

const DeviceApi *webgpu_device(void) {
    static const DeviceApi api = {
        .abi = DEVICE_ABI,
        .name = "webgpu",
        .probe = probe,
        .measure = measure,
        .packed_bytes = packed_matrix_bytes,
        .open = open_device,
        .close = close_device,
        .kernels = kernels,
        .expert_bytes = expert_bytes,
        .reserve_experts = pool_reserve,
        .place_experts = pool_place,
        .pack = pool_pack,
        .map_experts = pool_map,
        .watch = watch,
        .routing = pool_routing,
        .begin = begin,
        .run = run,
        .finish = finish,
        .read = read_value,
        .state_bytes = state_bytes,
        .copy_state = copy_state,
        .save_state = save_state,
        .load_state = load_state,
    };
    return &api;
}
