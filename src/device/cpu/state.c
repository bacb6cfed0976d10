#include "device/cpu/state.h"

#include "device/cpu/cpu.h"

/* A unit lies in pieces: a slot in one, and a page in one for each KV head of each state. */
typedef struct Piece {
    uint8_t *first; /* unit 0's; the others follow it */
    size_t bytes;
    size_t saved_at;
    uint32_t state, head; /* the next piece */
} Piece;

/* Start from a zeroed piece. */
static bool next_piece(const Cpu *cpu, StateKind kind, Piece *piece) {
    piece->saved_at += piece->bytes;
    if (kind == STATE_RECURRENT) {
        piece->first = cpu->slots.base;
        piece->bytes = cpu->slot_bytes;
        return piece->state++ == 0;
    }
    for (; piece->state < cpu->program.state_count; piece->state++, piece->head = 0) {
        const State *state = &cpu->program.states[piece->state];
        if (state->kind != STATE_PAGED || state->window || piece->head == state->kv_heads) continue;
        size_t head_bytes = paged_state_bytes(cpu, state) / state->kv_heads;
        piece->first = cpu->pages.base + cpu->state_offsets[piece->state] + piece->head++ * head_bytes;
        piece->bytes = head_bytes / cpu->config.pages;
        return true;
    }
    return false;
}

uint64_t cpu_state_bytes(const Device *device, StateKind kind) {
    const Cpu *cpu = (const Cpu *)device;
    return kind == STATE_RECURRENT ? cpu->slot_bytes : cpu->pages.bytes / MAX(cpu->config.pages, 1);
}

bool cpu_copy_state(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error) {
    (void)error;
    for (Piece p = {0}; next_piece((const Cpu *)device, kind, &p);)
        memmove(p.first + to * p.bytes, p.first + from * p.bytes, p.bytes);
    return true;
}

bool cpu_save_state(Device *device, StateKind kind, uint32_t unit, void *out, Error *error) {
    (void)error;
    for (Piece p = {0}; next_piece((const Cpu *)device, kind, &p);)
        memcpy((uint8_t *)out + p.saved_at, p.first + unit * p.bytes, p.bytes);
    return true;
}

bool cpu_load_state(Device *device, StateKind kind, uint32_t unit, const void *bytes, Error *error) {
    (void)error;
    for (Piece p = {0}; next_piece((const Cpu *)device, kind, &p);)
        memcpy(p.first + unit * p.bytes, (const uint8_t *)bytes + p.saved_at, p.bytes);
    return true;
}
