/* The pool, whose records keep the file's own layout. */
#include "base/size.h"
#include "device/reference/reference.h"

uint64_t reference_packed_bytes(const Matrix *matrix) {
    return round_up(matrix_bytes(matrix), sizeof(float));
}

uint64_t reference_expert_bytes(const Device *device, uint32_t index) {
    return expert_size(&((const Reference *)device)->program->banks[index], reference_packed_bytes);
}

bool reference_reserve_experts(Device *device, uint64_t bytes, Error *error) {
    return region_map(&((Reference *)device)->pool, bytes) || fail_memory(error);
}

bool reference_place_experts(Device *device, const ExpertSlot *slots, size_t count, Error *error) {
    Reference *r = (Reference *)device;
    bool ok = true;
    for (const ExpertSlot *slot = slots; ok && slot < slots + count; slot++) {
        if (slot->offset == NO_SLOT) continue;
        const Matrix *parts[MOST_EXPERT_PARTS];
        size_t part_count = expert_parts(&r->program->banks[slot->bank], slot->expert, parts);
        char *record = r->pool.bytes + slot->offset;
        for (size_t i = 0; ok && i < part_count; record += reference_packed_bytes(parts[i++]))
            ok = matrix_read(parts[i], 0, parts[i]->outputs, record, error);
    }
    for (size_t i = 0; i < count; i++)
        r->slot_table[slots[i].bank][slots[i].expert] = ok ? slots[i].offset : NO_SLOT;
    return ok;
}

bool reference_pack(Device *device, const PackJob *job, Error *error) {
    (void)error;
    uint64_t row_bytes = matrix_row_bytes(job->matrix);
    memcpy(((Reference *)device)->pool.bytes + job->offset + job->first_row * row_bytes, job->bytes,
           job->rows * row_bytes);
    return true;
}

void reference_map_experts(Device *device, const ExpertSlot *slots, size_t count) {
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++)
        ((Reference *)device)->slot_table[slot->bank][slot->expert] = slot->offset;
}

void reference_map_layer(Device *device, uint32_t layer, uint64_t offset) {
    Reference *r = (Reference *)device;
    for (uint32_t i = 0; i < r->program->op_count; i++) {
        const Op *op = &r->program->ops[i];
        if (op->kind != OP_PROJECT || op->layer != layer) continue;
        r->weights[i] = r->pool.bytes + offset;
        offset += reference_packed_bytes(&op->project.matrix);
    }
}

void reference_watch(Device *device, Watch level) {
    ((Reference *)device)->watched = level != WATCH_NOTHING;
}

void reference_routing(Device *device, uint32_t bank, Routing *out) {
    const Reference *r = (const Reference *)device;
    ValueId value = r->program->ops[r->next_op].in[1];
    const Pick *picks = row_of(r, value, 0);
    *out = (Routing){r->step->rows, memset(out->uses, 0, r->program->banks[bank].count * sizeof *out->uses)};
    for (size_t i = 0; i < (size_t)out->rows * value_width(r->program, value); i++) out->uses[picks[i].id]++;
}
