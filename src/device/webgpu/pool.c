#include "device/webgpu/packing.h"
#include "device/webgpu/webgpu.h"

bool pool_open(WebGpu *g) {
    Pool *pool = &g->pool;
    size_t experts = 1, words = 1;
    for (uint32_t i = 0; i < g->program->bank_count; i++) {
        experts = MAX(experts, g->program->banks[i].count);
        words = MAX(words, 2 * MAX(experts, (size_t)g->config.max_rows * g->compiled.banks[i].picks));
        pool->overlap = MAX(pool->overlap, expert_size(&g->program->banks[i], packed_matrix_bytes));
    }
    pool->shard_span = g->adapter.most_buffer_bytes - pool->overlap;
    pool->offsets = ARENA_NEW(&g->arena, uint64_t, g->compiled.slot_count + 1);
    pool->settled = ARENA_NEW(&g->arena, bool, g->program->bank_count + 1);
    pool->wanted = ARENA_NEW(&g->arena, uint32_t, experts);
    pool->missing = ARENA_NEW(&g->arena, uint32_t, experts);
    pool->words = ARENA_NEW(&g->arena, uint32_t, words);
    for (uint32_t i = 0; pool->offsets && i < g->compiled.slot_count; i++) pool->offsets[i] = NO_SLOT;
    return pool->offsets && pool->settled && pool->wanted && pool->missing && pool->words;
}

void pool_close(Pool *pool) {
    for (uint32_t i = 0; i < pool->shard_count; i++) unbind(pool->shards[i]);
}

bool pool_reserve(Device *device, uint64_t bytes, Error *error) {
    WebGpu *g = (WebGpu *)device;
    Pool *pool = &g->pool;
    size_t count = ceil_div(bytes, pool->shard_span);
    pool->shards = ARENA_NEW(&g->arena, Bound, count + 1);
    pool->in_shard = ARENA_NEW(&g->arena, bool, count * g->program->bank_count + 1);
    if (!pool->shards || !pool->in_shard) return fail_memory(error);
    for (uint64_t at = 0; at < bytes; at += pool->shard_span)
        pool->shards[pool->shard_count++] = bind_buffer(
            g, BIND_WEIGHTS, round_up(MIN(bytes - at, pool->shard_span + pool->overlap), sizeof(uint32_t)));
    pool->bytes = bytes;
    return shim_wait(NULL, 0, NULL, 0, error);
}

void pool_map(Device *device, const ExpertSlot *slots, size_t count) {
    WebGpu *g = (WebGpu *)device;
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++) {
        g->pool.offsets[g->compiled.banks[slot->bank].first_slot + slot->expert] = slot->offset;
        g->pool.settled[slot->bank] = false;
    }
}

void pool_routing(Device *device, uint32_t bank, Routing *routing) {
    const WebGpu *g = (const WebGpu *)device;
    *routing = (Routing){g->step->rows, memcpy(routing->uses, g->pool.wanted,
                                               g->program->banks[bank].count * sizeof *routing->uses)};
}

/* Gives the GPU the bank's table: all of it, or the wanted experts that have a slot, which are then wanted no
 * more. */
static void send_table(WebGpu *g, uint32_t bank, bool all) {
    Pool *pool = &g->pool;
    uint32_t first = g->compiled.banks[bank].first_slot, count = g->program->banks[bank].count;
    bool *in_shard = memset(pool->in_shard + (size_t)bank * pool->shard_count, 0, pool->shard_count);
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = pool->offsets[first + i];
        bool takes = offset != NO_SLOT && (all || pool->wanted[i]);
        pool->words[2 * i] = takes ? (uint32_t)(offset / pool->shard_span) : UINT32_MAX;
        pool->words[2 * i + 1] = (uint32_t)(offset % pool->shard_span / sizeof(uint32_t));
        if (takes) in_shard[offset / pool->shard_span] = true, pool->wanted[i] = 0;
    }
    queue_flush(g);
    shim_write(g->shared[BIND_SLOTS], first * (uint32_t)sizeof(uint64_t), pool->words,
               count * (uint32_t)sizeof(uint64_t));
    pool->settled[bank] = all;
}

static bool is_resident(const WebGpu *g, uint32_t bank) {
    const uint64_t *offsets = g->pool.offsets + g->compiled.banks[bank].first_slot;
    for (uint32_t i = 0; !g->pool.settled[bank] && i < g->program->banks[bank].count; i++)
        if (offsets[i] == NO_SLOT) return false;
    return true;
}

static bool fetch_wanted(WebGpu *g, uint32_t bank, uint32_t rows, Error *error) {
    const BankUse *use = &g->compiled.banks[bank];
    uint32_t experts = g->program->banks[bank].count, items = rows * use->picks;
    queue_flush(g);
    if (!shim_wait(g->shared[BIND_VALUES], (uint32_t)g->compiled.buffers.items[use->picks_buffer].offset,
                   g->pool.words, items * (uint32_t)sizeof(Pick), error))
        return false;
    memset(g->pool.wanted, 0, experts * sizeof *g->pool.wanted);
    for (size_t i = 0; i < items; i++) g->pool.wanted[g->pool.words[2 * i] % experts]++;
    return true;
}

RunStatus pool_launch(WebGpu *g, MissingExperts *missing, Error *error) {
    Pool *pool = &g->pool;
    const Launch *launches = g->compiled.launches.items;
    uint32_t bank = launches[g->next].bank, rows = g->counts.rows[launches[g->next].selected][1],
             end = g->next;
    while (launches[end].region == IN_POOL) end++;
    if (rows == 0 || g->step->kind == STEP_REPLAY) return g->next = end, RUN_DONE;
    *missing = (MissingExperts){bank, 0, pool->missing};
    bool announces = pool->watch >= WATCH_PICKS, alone = !pool->pending && !announces && is_resident(g, bank);
    if (!alone && !pool->pending) {
        if (!fetch_wanted(g, bank, rows, error)) return RUN_FAILED;
        pool->pending = true;
        if (announces) return RUN_ROUTED;
    }
    if (!alone || !pool->settled[bank]) send_table(g, bank, alone);
    for (uint32_t launch = g->next; launch < end; launch++)
        for (uint32_t shard = 0; shard < pool->shard_count; shard++) {
            if (!pool->in_shard[(size_t)bank * pool->shard_count + shard]) continue;
            queue_launch(g, launch, pool->shards[shard].group, shard);
            if (launches[launch].reach == REACH_PREFILL_ROWS) break; /* It reads no weights. */
        }
    for (uint32_t i = 0; !alone && i < g->program->banks[bank].count; i++)
        if (pool->wanted[i]) pool->missing[missing->count++] = i;
    if ((pool->pending = missing->count > 0)) return RUN_PENDING;
    g->next = end;
    return RUN_DONE;
}
