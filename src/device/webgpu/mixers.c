/* The launches of the ops that mix rows along a sequence. */
#include "device/webgpu/writer.h"
#include "program/window.h"

enum {
    WIDEST_KEY = 896 /* a workgroup holds four queries */,
    WIDEST_STATE = 512 /* a row of keys must fit a workgroup's memory */
};

typedef struct Attention {
    AttentionOp op;
    State shape;
    bool bidirectional, whole_step;
    uint32_t region, out, parts;
} Attention;

static uint64_t entry_words(const State *shape) {
    return shape->kv_heads * (ceil_div(shape->key_width, 2) + ceil_div(shape->value_width, 2));
}

static void launch_attention(Writer *w, const Attention *a, Kernel kernel, Reach reach, uint64_t columns) {
    launch_open(w, kernel, "cache", reach, columns);
    w->launch.region = a->region;
    count_is(w, "HEADS", a->op.heads);
    count_is(w, "KV_HEADS", a->shape.kv_heads);
    count_is(w, "KEY_WIDTH", a->shape.key_width);
    count_is(w, "VALUE_WIDTH", a->shape.value_width);
    count_is(w, "WINDOW", a->op.window);
    count_is(w, "PERIOD", a->op.period);
    count_is(w, "DECODE_TILE", DECODE_TILE);
    number_is(w, "SCALE", a->op.scale);
    number_is(w, "GROWTH", a->op.growth);
    flag_is(w, "SEES_AHEAD", a->op.sees_ahead);
    flag_is(w, "SEES_BLOCKS", a->op.sees_blocks);
    flag_is(w, "SKIPS_FIRST", a->op.skips_first);
    flag_is(w, "BIDIRECTIONAL", a->bidirectional);
    flag_is(w, "WHOLE_STEP", a->whole_step);
    flag_is(w, "IN_PARTS", reach == REACH_PARTS);
    for (int i = 0; i < 3; i++) buffer_param(w, (const char *[]){"q", "k", "v"}[i], input(w, w->op->in[i]));
    buffer_param(w, "out", a->out);
    buffer_param(w, "parts", a->parts);
    vector_param(w, "sinks", a->op.sinks, a->op.heads);
    launch_close(w);
}

/* All the bidirectional ops share their pages. */
static Attention bidirectional_attention(Writer *w) {
    const BidirectionalOp *op = &w->op->bidirectional;
    Compiled *c = w->compiled;
    Attention a = {{.heads = op->heads, .scale = op->scale, .sees_ahead = true},
                   {.kv_heads = op->kv_heads},
                   true,
                   op->whole_step,
                   .parts = NO_BUFFER};
    a.shape.key_width = value_width(w->program, w->op->in[1]) / op->kv_heads;
    a.shape.value_width = value_width(w->program, w->op->in[2]) / op->kv_heads;
    if (w->scratch_region == NO_REGION) w->scratch_region = APPEND(w, c->regions, (Store){STORE_SCRATCH});
    uint64_t bytes = entry_words(&a.shape) * sizeof(uint32_t) * PAGE_TOKENS *
                     scratch_pages(w->rows, w->config->max_sequences);
    a.region = w->scratch_region;
    if (!w->failed) c->regions.items[a.region].bytes = MAX(c->regions.items[a.region].bytes, bytes);
    return a;
}

static Attention cached_attention(Writer *w) {
    const AttentionOp *op = &w->op->attention;
    Attention a = {*op, w->program->states[op->state]};
    if (a.shape.key_format != KV_PLAIN) writer_refuse(w, "a compact cache");
    if (op_starts_cache(w->program, w->op))
        w->region_of[op->state] =
            APPEND(w, w->compiled->regions,
                   (Store){STORE_STATE, entry_words(&a.shape) * sizeof(uint32_t) * PAGE_TOKENS, STATE_PAGED});
    a.region = w->region_of[op->state];
    a.parts =
        scratch(w, (uint64_t)MIN(w->rows, DECODE_TILE) * op->heads * MOST_PARTS * (a.shape.value_width + 2));
    return a;
}

void write_attention(Writer *w) {
    Attention a = w->op->kind == OP_ATTENTION ? cached_attention(w) : bidirectional_attention(w);
    uint32_t heads = a.op.heads, kv_heads = a.shape.kv_heads;
    a.out = output(w, w->op->out);
    if (a.shape.key_width > WIDEST_KEY) writer_refuse(w, "such wide keys");
    if (w->op->in[1]) launch_attention(w, &a, KERNEL_STORE, REACH_ROWS, ceil_div(entry_words(&a.shape), 256));
    launch_attention(w, &a, KERNEL_ATTEND, a.bidirectional ? REACH_TILES : REACH_PREFILL_TILES, heads);
    if (a.bidirectional) return;
    launch_attention(w, &a, KERNEL_ATTEND, REACH_PARTS, kv_heads * ceil_div(heads / kv_heads, QUERY_ROWS));
    launch_attention(w, &a, KERNEL_MERGE, REACH_MERGE, ceil_div((uint64_t)heads * a.shape.value_width, 256));
}

static void open_recurrence(Writer *w, Kernel kernel, const char *sections, uint64_t columns,
                            uint64_t floats) {
    static const char *const names[OP_MAX_INPUTS][2] = {{"x", "x_log"}, {"a", "a_log"}, {"b", "b_log"}};
    uint32_t logs[OP_MAX_INPUTS];
    const ValueId *in = w->op->in;
    for (int i = 0; i < OP_MAX_INPUTS && in[i]; i++) {
        uint32_t width = value_width(w->program, in[i]);
        logs[i] = lasting(w, (uint64_t)DECODE_TILE * width);
        open_elementwise(w, "slice", REACH_LOGGED_ROWS, (uint32_t[]){input(w, in[i]), NO_BUFFER, logs[i]},
                         (uint32_t[]){width, 0, width});
        word_param(w, "first", 0);
        launch_close(w);
    }
    launch_open(w, kernel, sections, REACH_SEQUENCES, columns);
    w->launch.region =
        APPEND(w, w->compiled->regions, (Store){STORE_STATE, floats * sizeof(float), STATE_RECURRENT});
    for (int i = 0; i < OP_MAX_INPUTS && in[i]; i++)
        buffer_param(w, names[i][0], input(w, in[i])), buffer_param(w, names[i][1], logs[i]);
    buffer_param(w, "out", output(w, w->op->out));
}

static void open_scan(Writer *w, const char *sections, uint32_t heads, uint32_t key_heads, uint32_t key_width,
                      uint32_t width) {
    if (key_width > WIDEST_STATE) writer_refuse(w, "so wide a recurrent state");
    uint32_t lines = key_width <= 128   ? 32
                     : key_width <= 256 ? 16
                                        : 8; /* so that a workgroup has at most 256 threads */
    open_recurrence(w, KERNEL_SCAN, sections, heads * ceil_div(width, lines),
                    heads * round_up(key_width, 4) * width);
    count_is(w, "HEADS", heads);
    count_is(w, "LINES", lines);
    count_is(w, "KEY_HEADS", key_heads);
    count_is(w, "KEY_WIDTH", key_width);
    count_is(w, "VALUE_WIDTH", width);
    count_is(w, "X_WIDTH", value_width(w->program, w->op->in[0]));
}

void write_recurrence(Writer *w) {
    const Op *op = w->op;
    uint32_t width = value_width(w->program, op->out);
    if (op->kind == OP_CONV) {
        open_recurrence(w, KERNEL_CONV, "recurrent", ceil_div(width, 32),
                        (uint64_t)(op->conv.taps - 1) * width);
        count_is(w, "WIDTH", width);
        count_is(w, "TAPS", op->conv.taps);
        count_is(w, "ACTIVATION", op->conv.activation);
        vector_param(w, "weight", op->conv.weight, (size_t)op->conv.taps * width);
        vector_param(w, "bias", op->conv.bias, width);
    } else if (op->kind == OP_DELTA) {
        const DeltaOp *d = &op->delta;
        open_scan(w, "recurrent delta", d->v_heads, d->k_heads, d->key_width, d->value_width);
        flag_is(w, "TILED", d->tiled);
        flag_is(w, "BY_CHANNEL", d->by_channel);
        number_is(w, "EPSILON", d->epsilon);
        number_is(w, "FLOOR", d->floor);
        vector_param(w, "rate", d->rate, d->v_heads);
        vector_param(w, "bias", d->bias, value_width(w->program, op->in[1]));
    } else {
        const MambaOp *m = &op->mamba;
        open_scan(w, "recurrent mamba", m->heads, m->groups, m->state_width, m->head_width);
        vector_param(w, "rate", m->rate, m->heads);
        vector_param(w, "bias", m->bias, m->heads);
        vector_param(w, "skip", m->skip, m->heads);
    }
    launch_close(w);
}

void write_relative(Writer *w) {
    const Op *op = w->op;
    const RelativeOp *relative = &op->relative;
    uint32_t width = value_width(w->program, op->out);
    launch_open(w, KERNEL_RELATIVE, "", REACH_ROWS, relative->heads);
    count_is(w, "WIDTH", width);
    count_is(w, "HEAD_WIDTH", width / relative->heads);
    count_is(w, "WINDOW", relative->window);
    number_is(w, "SCALE", relative->scale);
    number_is(w, "CAP", relative->cap);
    buffer_param(w, "queries", input(w, op->in[0]));
    buffer_param(w, "keys", input(w, op->in[1]));
    buffer_param(w, "distances", input(w, op->in[2]));
    buffer_param(w, "out", output(w, op->out));
    vector_param(w, "key_bias", relative->biases[0], width);
    vector_param(w, "distance_bias", relative->biases[1], width);
    launch_close(w);
}
