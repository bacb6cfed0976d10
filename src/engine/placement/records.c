#include "engine/placement/records.h"

#include "base/size.h"
#include "tier/readers.h"

uint32_t widest_bank(const Program *program) {
    uint32_t widest = 0;
    for (uint32_t bank = 0; bank < program->bank_count; bank++)
        widest = MAX(widest, program->banks[bank].count);
    return widest;
}

BankShape *bank_shapes(const Program *program, const DeviceApi *api, uint32_t first, Arena *arena) {
    BankShape *shapes = ARENA_NEW(arena, BankShape, program->bank_count);
    for (const Op *op = program->ops; shapes && op < program->ops + program->op_count; op++) {
        if (op->kind != OP_EXPERTS || op->experts.bank < first) continue;
        const ExpertBank *bank = &program->banks[op->experts.bank];
        uint64_t bytes = expert_size(bank, api->packed_bytes);
        shapes[op->experts.bank] = (BankShape){bank->count, value_width(program, op->in[1]), bytes};
    }
    return shapes;
}

uint32_t banks_below(const Program *program, uint32_t layers) {
    uint32_t banks = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++)
        banks += op->kind == OP_EXPERTS && op->layer < layers;
    return banks;
}

uint64_t layer_record_bytes(const Program *program, const DeviceApi *api, uint32_t layer) {
    uint64_t bytes = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count && op->layer <= layer; op++)
        if (op->kind == OP_PROJECT && op->layer == layer) bytes += api->packed_bytes(&op->project.matrix);
    return bytes;
}

uint64_t reader_buffer_bytes(const Program *program) {
    uint64_t bytes = 0;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind == OP_PROJECT) bytes = MAX(bytes, readers_buffer_bytes(&op->project.matrix));
        const Matrix *parts[MOST_EXPERT_PARTS];
        uint32_t count =
            op->kind == OP_EXPERTS ? expert_parts(&program->banks[op->experts.bank], 0, parts) : 0;
        for (uint32_t i = 0; i < count; i++) bytes = MAX(bytes, readers_buffer_bytes(parts[i]));
    }
    return bytes;
}
