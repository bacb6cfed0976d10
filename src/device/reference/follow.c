/* The DeviceApi's `follow`. Nothing overlaps here: this is its contract, and lets a machine with no GPU test
 * the engine's use of it. */
#include <string.h>

#include "base/size.h"
#include "device/reference/reference.h"

bool allocate_earlier(Reference *r) {
    const Op *top = program_top(r->program);
    size_t rows = MIN(r->config.max_sequences, DECODE_TILE);
    if (!top) return true;
    r->earlier_picks = arena_alloc(&r->arena, rows, value_row_bytes(r->program, top->out));
    r->earlier_logits = arena_alloc(&r->arena, rows, value_row_bytes(r->program, top->in[0]));
    return r->earlier_picks && r->earlier_logits;
}

bool reference_follow(Device *device, const Step *next, const Draw *draws, int32_t *tokens, Error *error) {
    Reference *r = (Reference *)device;
    const Op *top = program_top(r->program);
    uint32_t count = value_width(r->program, top->out);
    memcpy(r->earlier_picks, row_of(r, top->out, 0), next->rows * value_row_bytes(r->program, top->out));
    memcpy(r->earlier_logits, row_of(r, top->in[0], 0), next->rows * value_row_bytes(r->program, top->in[0]));
    StepSequence sequences[DECODE_TILE];
    int32_t inputs[DECODE_TILE];
    for (size_t i = 0; i < next->rows; i++) {
        tokens[i] = draw_from_candidates(&draws[i], r->earlier_picks + i * count, count, 0, NULL);
        inputs[i] = MAX(tokens[i], 0);
        sequences[i] = next->sequences[i];
        sequences[i].tentative = tokens[i] == DRAW_UNDECIDED;
    }
    Step step = *next;
    step.tokens = inputs;
    step.sequences = sequences;
    MissingExperts none;
    bool ok = device->api->begin(device, &step, error) &&
              device->api->run(device, r->program->layers, &none, error) == RUN_DONE;
    r->step = next;
    return ok;
}

void reference_read_earlier(Device *device, ValueId value, uint32_t row, void *out) {
    const Reference *r = (const Reference *)device;
    const void *rows = value == program_top(r->program)->out ? (void *)r->earlier_picks : r->earlier_logits;
    size_t bytes = value_row_bytes(r->program, value);
    memcpy(out, (const char *)rows + row * bytes, bytes);
}
