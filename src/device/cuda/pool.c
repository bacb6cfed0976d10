#include "device/cuda/pool.h"

#include <math.h>

#include "base/system.h"
#include "device/cuda/status.h"

/* Copying this much takes longer than the launches of the round that it overlaps. */
enum { STAGING_HALF_BYTES = 64 << 20 };

static uint64_t staging_half_bytes(const Program *program) {
    uint64_t bytes = 0;
    for (const ExpertBank *bank = program->banks; bank < program->banks + program->bank_count; bank++) {
        uint64_t record = record_shape(bank).bytes;
        bytes = MAX(bytes, record * MAX(MIN(STAGING_HALF_BYTES / record, bank->count / 4), 1));
    }
    return bytes;
}

uint64_t pool_staging_bytes(const Program *program) {
    return 2 * staging_half_bytes(program);
}

void pool_send_table(Pool *pool, Gpu *gpu) {
    size_t first = pool->stale_first;
    if (first >= pool->stale_end) return;
    gpu_note(gpu, cudaMemcpyAsync(pool->gpu_table + first, pool->table + first,
                                  (pool->stale_end - first) * sizeof *pool->table, cudaMemcpyHostToDevice,
                                  gpu->stream));
    pool->stale_first = SIZE_MAX;
    pool->stale_end = 0;
}

static void find_picks(Pool *pool) {
    const Compiled *compiled = pool->compiled;
    for (uint32_t i = 0; i < compiled->instruction_count; i++) {
        const Instruction *in = &compiled->instructions[i];
        if (in->kind != OP_EXPERTS) continue;
        pool->banks[in->bank].picks = in->experts.route.picks;
        pool->banks[in->bank].picks_offset =
            (uint64_t)((const uint8_t *)in->experts.route.out - compiled->regions[REGION_ROUTES]);
    }
}

bool pool_open(Pool *pool, const Program *program, const Compiled *compiled, Error *error) {
    *pool = (Pool){program, compiled};
    if (program->bank_count == 0) return true;
    if (!(pool->banks = ARENA_NEW(&pool->arena, Bank, program->bank_count))) return fail_memory(error);
    uint32_t most = 0;
    for (uint32_t i = 0; i < program->bank_count; i++) {
        const ExpertBank *bank = &program->banks[i];
        pool->banks[i] = (Bank){record_shape(bank), pool->entries, bank->count};
        pool->absent = pool->stale_end = pool->entries += bank->count;
        most = MAX(most, bank->count);
    }
    find_picks(pool);
    size_t total = pool->entries + most;
    pool->table = ARENA_NEW(&pool->arena, uint64_t, total);
    pool->wanted = ARENA_NEW(&pool->arena, uint32_t, most);
    pool->missing = ARENA_NEW(&pool->arena, uint32_t, most);
    if (!pool->table || !pool->wanted || !pool->missing) return fail_memory(error);
    for (size_t i = 0; i < total; i++) pool->table[i] = NO_SLOT;
    return cuda_allocate(&pool->gpu_table, total * sizeof *pool->table, "the slot tables", error) &&
           cuda_allocate_pinned(&pool->routes, compiled->route_bytes * compiled->route_count, "the picks",
                                error);
}

void pool_close(Pool *pool) {
    Staging *staging = &pool->staging;
    if (staging->stream) cudaStreamSynchronize(staging->stream), cudaStreamDestroy(staging->stream);
    const cudaEvent_t events[] = {staging->filled, staging->used[0], staging->used[1]};
    for (size_t i = 0; i < COUNT_OF(events) && events[i]; i++) cudaEventDestroy(events[i]);
    crew_close(pool->crew);
    cudaFree(staging->halves);
    cudaFree(pool->records);
    cudaFree(pool->gpu_table);
    cuda_unmap_pinned(pool->ram, pool->ram_bytes);
    cudaFreeHost(pool->routes);
    arena_free(&pool->arena);
}

bool pool_reserve(Pool *pool, uint64_t bytes, Error *error) {
    if (!cuda_allocate(&pool->records, bytes, "the experts", error)) return false;
    pool->bytes = bytes;
    return true;
}

/* Bytes a second. A kernel's copies of single experts get nearly the same. */
static double time_link(const Pool *pool) {
    uint64_t bytes = MIN(pool->ram_bytes, pool->staging.half_bytes);
    double least = INFINITY;
    for (int pass = 0; pass < 3; pass++) {
        double start = system_seconds();
        cudaMemcpy(pool->staging.halves, pool->ram, bytes, cudaMemcpyHostToDevice);
        least = fmin(least, system_seconds() - start);
    }
    return (double)bytes / least;
}

bool pool_extend(Pool *pool, uint64_t bytes, const DeviceConfig *config, Error *error) {
    if (bytes == 0) return true;
    if (!(pool->ram = cuda_map_pinned(bytes, "the experts", error))) return false;
    pool->ram_bytes = bytes;
    Staging *staging = &pool->staging;
    cudaEvent_t *events[] = {&staging->filled, &staging->used[0], &staging->used[1]};
    cudaError_t status = cudaStreamCreateWithFlags(&staging->stream, cudaStreamNonBlocking);
    for (size_t i = 0; status == cudaSuccess && i < COUNT_OF(events); i++)
        status = cudaEventCreateWithFlags(events[i], cudaEventDisableTiming);
    staging->half_bytes = staging_half_bytes(pool->program);
    return cuda_ok(status, "starting", error) &&
           cuda_allocate(&staging->halves, 2 * staging->half_bytes, "the experts on their way", error) &&
           (!config->cpu_helps ||
            crew_open(&pool->crew, pool->compiled, pool->program, config, time_link(pool), error));
}

uint8_t *pool_address(const Pool *pool, uint64_t offset) {
    return offset < pool->bytes ? pool->records + offset : pool->ram + (offset - pool->bytes);
}

void pool_map(Pool *pool, const ExpertSlot *slots, size_t count) {
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++) {
        Bank *bank = &pool->banks[slot->bank];
        size_t index = bank->first + slot->expert;
        uint64_t entry =
            slot->offset == NO_SLOT ? NO_SLOT : pool_entry(pool, pool_address(pool, slot->offset));
        int change = (entry == NO_SLOT) - (pool->table[index] == NO_SLOT);
        bank->absent += change;
        pool->absent += change;
        bank->in_ram += entry_is_in_ram(pool, entry) - entry_is_in_ram(pool, pool->table[index]);
        pool->table[index] = entry;
        pool->stale_first = MIN(pool->stale_first, index);
        pool->stale_end = MAX(pool->stale_end, index + 1);
    }
}

static bool fits(const Pool *pool, const ExpertSlot *slot) {
    uint64_t end = slot->offset < pool->bytes ? pool->bytes : pool->bytes + pool->ram_bytes;
    return slot->offset == NO_SLOT ||
           (slot->offset <= end && pool->banks[slot->bank].record.bytes <= end - slot->offset);
}

static bool load_records(Pool *pool, const ExpertSlot *slots, size_t count, Uploader *uploader,
                         Error *error) {
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++)
        if (!fits(pool, slot))
            return fail(error, ERROR_INVALID_ARGUMENT, "an expert's slot lies outside the pool");
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++) {
        if (slot->offset == NO_SLOT) continue;
        const ExpertBank *bank = &pool->program->banks[slot->bank];
        const Record *record = &pool->banks[slot->bank].record;
        const Matrix *matrices[] = {bank->gate, bank->up, bank->down};
        const Packed *parts[] = {&record->gate, &record->up, &record->down};
        for (size_t i = !bank->gate; i < COUNT_OF(parts); i++) {
            Placement placement = {matrices[i] + slot->expert,
                                   .to = pool_address(pool, slot->offset) + parts[i]->offset, .packs = true,
                                   .in_ram = slot->offset >= pool->bytes};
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
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++)
        pool_map(pool, &(ExpertSlot){slot->bank, slot->expert, ok ? slot->offset : NO_SLOT}, 1);
    return ok;
}
