#include "device/cuda/pool.h"

#include <string.h>

#include "device/cuda/status.h"

/* With more rows, one launch that routes costs less than every block doing it. */
enum { MOST_SELF_ROUTED_ROWS = 2 };

static cudaError_t send_entries(const Pool *pool, size_t first, size_t count, const Gpu *gpu) {
    return cudaMemcpyAsync(pool->gpu_table + first, pool->table + first, count * sizeof *pool->table,
                           cudaMemcpyHostToDevice, gpu->stream);
}

bool pool_open(Pool *pool, const Program *program, uint32_t max_rows, const Gpu *gpu, Error *error) {
    *pool = (Pool){program};
    if (program->bank_count == 0) return true;
    if (!(pool->banks = ARENA_NEW(&pool->arena, Bank, program->bank_count))) return fail_memory(error);
    uint32_t most = 0;
    for (uint32_t i = 0; i < program->bank_count; i++) {
        const ExpertBank *bank = &program->banks[i];
        pool->banks[i] = (Bank){record_shape(bank), pool->entries, bank->count};
        pool->absent = pool->entries += bank->count;
        most = MAX(most, bank->count);
    }
    size_t total = pool->entries + most;
    pool->table = ARENA_NEW(&pool->arena, uint64_t, total);
    pool->wanted = ARENA_NEW(&pool->arena, bool, most);
    pool->missing = ARENA_NEW(&pool->arena, uint32_t, most);
    pool->picks = ARENA_NEW(&pool->arena, Pick, (size_t)MIN(most, MAX_PICKS) * max_rows);
    if (!pool->table || !pool->wanted || !pool->missing || !pool->picks) return fail_memory(error);
    for (size_t i = 0; i < total; i++) pool->table[i] = NO_SLOT;
    return cuda_allocate(&pool->gpu_table, total * sizeof *pool->table, "the slot tables", error) &&
           cuda_ok(send_entries(pool, 0, total, gpu), "placing experts", error);
}

void pool_close(Pool *pool) {
    cudaFree(pool->records);
    cudaFree(pool->gpu_table);
    arena_free(&pool->arena);
}

bool pool_reserve(Pool *pool, uint64_t bytes, Error *error) {
    if (!cuda_allocate(&pool->records, bytes, "the experts", error)) return false;
    pool->bytes = bytes;
    return true;
}

static bool load_records(Pool *pool, const ExpertSlot *slots, size_t count, Uploader *uploader,
                         Error *error) {
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++)
        if (slot->offset != NO_SLOT &&
            (slot->offset > pool->bytes || pool->banks[slot->bank].record.bytes > pool->bytes - slot->offset))
            return fail(error, ERROR_INVALID_ARGUMENT, "an expert's slot lies outside the pool");
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++) {
        if (slot->offset == NO_SLOT) continue;
        const ExpertBank *bank = &pool->program->banks[slot->bank];
        const Record *record = &pool->banks[slot->bank].record;
        const Matrix *matrices[] = {bank->gate, bank->up, bank->down};
        const Packed *parts[] = {&record->gate, &record->up, &record->down};
        for (size_t i = 0; i < COUNT_OF(parts); i++) {
            Placement placement = {matrices[i] + slot->expert,
                                   pool->records + slot->offset + parts[i]->offset, true};
            if (!uploader_add(uploader, placement, error)) return false;
        }
    }
    return uploader_flush(uploader, error);
}

bool pool_place(Pool *pool, const ExpertSlot *slots, size_t count, const Gpu *gpu, Uploader *uploader,
                Error *error) {
    if (count == 0) return true;
    /* Kernels in flight may still read the room that is being reused. */
    bool ok = cuda_ok(cudaStreamSynchronize(gpu->stream), "running a step", error) &&
              load_records(pool, slots, count, uploader, error);
    size_t first = SIZE_MAX, last = 0;
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++) {
        Bank *bank = &pool->banks[slot->bank];
        size_t entry = bank->first + slot->expert;
        uint64_t offset = ok ? slot->offset : NO_SLOT;
        int change = (offset == NO_SLOT) - (pool->table[entry] == NO_SLOT);
        bank->absent += change;
        pool->absent += change;
        pool->table[entry] = offset;
        first = MIN(first, entry);
        last = MAX(last, entry);
    }
    cudaError_t status = send_entries(pool, first, last + 1 - first, gpu);
    return ok && cuda_ok(status, "placing experts", error);
}

static void fetch_wanted(Pool *pool, const Choice *route, uint32_t rows, Gpu *gpu) {
    size_t count = (size_t)rows * route->picks;
    memset(pool->wanted, 0, route->width * sizeof *pool->wanted);
    if (gpu->failure == cudaSuccess)
        gpu->failure = cudaMemcpyAsync(pool->picks, route->out, count * sizeof(Pick), cudaMemcpyDeviceToHost,
                                       gpu->stream);
    if (gpu->failure == cudaSuccess) gpu->failure = cudaStreamSynchronize(gpu->stream);
    for (size_t i = 0; gpu->failure == cudaSuccess && i < count; i++) pool->wanted[pool->picks[i].id] = true;
}

/* Makes the round's table of the wanted experts that have a slot, and lists the others. */
static MissingExperts plan_round(Pool *pool, uint32_t bank, Gpu *gpu) {
    MissingExperts missing = {bank, 0, pool->missing};
    const uint64_t *slots = pool->table + pool->banks[bank].first;
    uint32_t count = pool->program->banks[bank].count;
    for (uint32_t i = 0; i < count; i++) {
        pool->table[pool->entries + i] = pool->wanted[i] ? slots[i] : NO_SLOT;
        pool->wanted[i] = pool->wanted[i] && slots[i] == NO_SLOT;
        if (pool->wanted[i]) pool->missing[missing.count++] = i;
    }
    if (gpu->failure == cudaSuccess) gpu->failure = send_entries(pool, pool->entries, count, gpu);
    return missing;
}

bool pool_launch(Pool *pool, const Instruction *instruction, RowSplit rows, Gpu *gpu,
                 MissingExperts *missing) {
    const Bank *bank = &pool->banks[instruction->bank];
    bool resident = bank->absent == 0 && !pool->pending;
    Experts experts = instruction->experts;
    experts.pool = pool->records;
    experts.table = pool->gpu_table + (resident ? bank->first : pool->entries);
    experts.routes_itself = instruction->routes && resident && rows.decode == rows.total &&
                            rows.total <= MOST_SELF_ROUTED_ROWS && experts.route.width <= MAX_FUSED_SCORES;
    if (instruction->routes && !experts.routes_itself && !pool->pending)
        launch_route(gpu, &experts.route, rows.total);
    if (!resident) {
        if (!pool->pending) fetch_wanted(pool, &experts.route, rows.total, gpu);
        *missing = plan_round(pool, instruction->bank, gpu);
        pool->pending = missing->count > 0;
    }
    if (rows.decode) launch_experts_decode(gpu, &experts, (Rows){0, rows.decode});
    if (rows.decode < rows.total)
        launch_experts_prefill(gpu, &experts, (Rows){rows.decode, rows.total - rows.decode});
    return !pool->pending;
}
