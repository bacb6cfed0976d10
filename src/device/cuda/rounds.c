/* Runs an OP_EXPERTS instruction. Where the host has a say, it goes in rounds, each with a table of its own.
 */
#include <string.h>

#include "device/cuda/kernels/gather.h"
#include "device/cuda/pool.h"
#include "device/cuda/status.h"

/* With more rows, one launch that routes costs less than every block doing it. */
enum { MOST_SELF_ROUTED_ROWS = 2 };

void pool_fetch_routes(Pool *pool, uint32_t rows, Gpu *gpu) {
    const Compiled *c = pool->compiled;
    gpu_note(gpu, cudaMemcpy2DAsync(pool->routes, c->route_bytes, c->regions[REGION_ROUTES], c->route_bytes,
                                    (size_t)rows * c->most_picks * sizeof(Pick), c->route_count,
                                    cudaMemcpyDeviceToHost, gpu->stream));
}

void pool_count_uses(const Pool *pool, uint32_t bank, uint32_t rows, uint32_t *uses) {
    const Pick *picks = (const Pick *)(pool->routes + pool->banks[bank].picks_offset);
    memset(uses, 0, pool->program->banks[bank].count * sizeof *uses);
    for (size_t i = 0; i < (size_t)rows * pool->banks[bank].picks; i++) uses[picks[i].id]++;
}

static bool fetch_wanted(Pool *pool, uint32_t bank, const Choice *route, uint32_t rows, Gpu *gpu) {
    gpu_note(gpu, cudaMemcpyAsync(pool->routes + pool->banks[bank].picks_offset, route->out,
                                  (size_t)rows * route->picks * sizeof(Pick), cudaMemcpyDeviceToHost,
                                  gpu->stream));
    gpu_note(gpu, cudaStreamSynchronize(gpu->stream));
    if (gpu->failure == cudaSuccess) pool_count_uses(pool, bank, rows, pool->wanted);
    return gpu->failure == cudaSuccess;
}

static void launch_rows(const Experts *experts, RowSplit rows, Gpu *gpu) {
    if (rows.decode) launch_experts_up(gpu, experts, (Rows){0, rows.decode});
    if (rows.decode) launch_experts_down(gpu, experts, (Rows){0, rows.decode});
    if (rows.decode < rows.total)
        launch_experts_prefill(gpu, experts, (Rows){rows.decode, rows.total - rows.decode});
}

static void launch_round(Pool *pool, const Experts *experts, RowSplit rows, Gpu *gpu) {
    gpu_note(gpu, cudaMemcpyAsync(pool->gpu_table + pool->entries, pool->table + pool->entries,
                                  experts->route.width * sizeof *pool->table, cudaMemcpyHostToDevice,
                                  gpu->stream));
    launch_rows(experts, rows, gpu);
}

/* Makes a round of the wanted experts that are used where they lie. Returns how many they are. */
static uint32_t take_in_place(Pool *pool, uint32_t bank, bool stages) {
    const uint64_t *entries = pool->table + pool->banks[bank].first;
    uint32_t taken = 0;
    for (uint32_t i = 0; i < pool->program->banks[bank].count; i++) {
        bool takes =
            pool->wanted[i] && entries[i] != NO_SLOT && !(stages && entry_is_in_ram(pool, entries[i]));
        pool->table[pool->entries + i] = takes ? entries[i] : NO_SLOT;
        if (takes) pool->wanted[i] = 0, taken++;
    }
    return taken;
}

/* The same for as many of those in RAM as a half of the staging holds, whose copies it starts. */
static uint32_t take_copies(Pool *pool, uint32_t bank, Gpu *gpu) {
    Staging *s = &pool->staging;
    const uint64_t *entries = pool->table + pool->banks[bank].first, bytes = pool->banks[bank].record.bytes;
    uint32_t taken = 0;
    for (uint32_t i = 0; i < pool->program->banks[bank].count; i++) {
        pool->table[pool->entries + i] = NO_SLOT;
        if (!pool->wanted[i] || !entry_is_in_ram(pool, entries[i]) || (taken + 1) * bytes > s->half_bytes)
            continue;
        if (taken == 0) gpu_note(gpu, cudaStreamWaitEvent(s->stream, s->used[s->turn], 0));
        uint8_t *to = s->halves + s->turn * s->half_bytes + taken++ * bytes;
        const uint8_t *from = pool->ram + (entries[i] - pool_entry(pool, pool->ram));
        gpu_note(gpu, cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, s->stream));
        pool->table[pool->entries + i] = pool_entry(pool, to);
        pool->wanted[i] = 0;
    }
    return taken;
}

static RunStatus run_rounds(Pool *pool, const Experts *experts, RowSplit rows, Gpu *gpu,
                            MissingExperts *missing) {
    Staging *s = &pool->staging;
    uint32_t bank = missing->bank;
    if (take_in_place(pool, bank, rows.decode < rows.total)) launch_round(pool, experts, rows, gpu);
    for (; take_copies(pool, bank, gpu); s->turn ^= 1) {
        gpu_note(gpu, cudaEventRecord(s->filled, s->stream));
        gpu_note(gpu, cudaStreamWaitEvent(gpu->stream, s->filled, 0));
        launch_round(pool, experts, rows, gpu);
        gpu_note(gpu, cudaEventRecord(s->used[s->turn], gpu->stream));
    }
    for (uint32_t i = 0; i < experts->route.width; i++)
        if (pool->wanted[i]) pool->missing[missing->count++] = i;
    pool->pending = missing->count > 0;
    /* The caller may now reuse the room of any expert. */
    if (pool->pending) gpu_note(gpu, cudaStreamSynchronize(gpu->stream));
    return pool->pending ? RUN_PENDING : RUN_DONE;
}

/* A step with more picks than the staging holds reads them in RAM. The answer must not depend on where the
 * experts are just now, or a graph would outlive it. */
static bool can_gather(const Pool *pool, const Bank *bank, uint32_t rows) {
    uint64_t count = (uint64_t)rows * bank->picks;
    return count <= MOST_GATHERED && count * bank->record.bytes <= 2 * pool->staging.half_bytes;
}

static void launch_gathered(Pool *pool, const Bank *bank, Experts experts, RowSplit rows, Gpu *gpu) {
    Gather gather = {experts.route.out,
                     rows.total * bank->picks,
                     pool->records,
                     pool->bytes,
                     bank->record.bytes,
                     experts.table,
                     pool->staging.halves,
                     pool->gpu_table + pool->entries,
                     crew_help(pool->helped ? pool->crew : NULL, experts.op.bank, rows.total),
                     experts.op.bank,
                     rows.total,
                     experts.source};
    launch_gather(gpu, &gather);
    experts.table = gather.new_table;
    launch_experts_up(gpu, &experts, (Rows){0, rows.total});
    if (gather.help.mailbox) launch_collect(gpu, &gather.help, &experts);
    launch_experts_down(gpu, &experts, (Rows){0, rows.total});
}

RunStatus pool_launch(Pool *pool, const Instruction *instruction, RowSplit rows, Gpu *gpu,
                      MissingExperts *missing) {
    const Bank *bank = &pool->banks[instruction->bank];
    bool decodes = rows.decode == rows.total, announces = pool->watch >= WATCH_PICKS;
    bool alone = !pool->pending && !announces && bank->absent == 0 && (decodes || bank->in_ram == 0);
    bool gathers = alone && decodes && can_gather(pool, bank, rows.total);
    Experts experts = instruction->experts;
    experts.pool = pool->records;
    experts.table = pool->gpu_table + (alone ? bank->first : pool->entries);
    experts.routes_itself = instruction->routes && alone && decodes && !gathers &&
                            rows.total <= MOST_SELF_ROUTED_ROWS && experts.route.width <= MAX_FUSED_SCORES &&
                            route_ranks_apart(&experts.route.op);
    if (instruction->routes && !experts.routes_itself && !pool->pending)
        launch_route(gpu, &experts.route, rows.total);
    if (gathers) return launch_gathered(pool, bank, experts, rows, gpu), RUN_DONE;
    if (alone) return launch_rows(&experts, rows, gpu), RUN_DONE;

    *missing = (MissingExperts){instruction->bank, 0, pool->missing};
    if (!pool->pending) {
        if (!fetch_wanted(pool, instruction->bank, &experts.route, rows.total, gpu)) return RUN_FAILED;
        pool->pending = true;
        if (announces) return RUN_ROUTED;
    }
    return run_rounds(pool, &experts, rows, gpu, missing);
}
