/* The launches of the ops that take each row by itself. */
#include "device/webgpu/writer.h"

enum { THREADS = 256, WIDEST_HADAMARD = 4096 /* a workgroup holds a run */, MOST_SORTED = 1024 };

void open_elementwise(Writer *w, const char *sections, Reach reach, const uint32_t buffers[3],
                      const uint32_t widths[3]) {
    launch_open(w, KERNEL_ELEMENTWISE, sections, reach, ceil_div(widths[2], THREADS));
    count_is(w, "X_WIDTH", widths[0]);
    count_is(w, "Y_WIDTH", widths[1]);
    count_is(w, "WIDTH", widths[2]);
    buffer_param(w, "x", buffers[0]);
    buffer_param(w, "y", buffers[1]);
    buffer_param(w, "out", buffers[2]);
}

static void write_element(Writer *w, const char *section) {
    const Op *op = w->op;
    uint32_t width = value_width(w->program, op->out), y_width = value_width(w->program, op->in[1]);
    open_elementwise(w, section, REACH_ROWS,
                     (uint32_t[]){input(w, op->in[0]), input(w, op->in[1]), output(w, op->out)},
                     (uint32_t[]){value_width(w->program, op->in[0]), y_width, width});
    switch (op->kind) {
    case OP_GATE: count_is(w, "ACTIVATION", op->gate.activation); break;
    case OP_ACTIVATE: count_is(w, "ACTIVATION", op->activation); break;
    case OP_SLICE: word_param(w, "first", op->slice.first); break;
    case OP_JOIN: count_is(w, "PARTS", op->join.parts); break;
    case OP_CLAMP: float_param(w, "low", op->clamp.low), float_param(w, "high", op->clamp.high); break;
    case OP_MIX: count_is(w, "TO", op->mix.to), float_param(w, "factor", op->mix.factor); break;
    case OP_SCALE:
        float_param(w, "factor", op->scale.factor);
        vector_param(w, "weight", op->scale.weight, width);
        vector_param(w, "bias", op->scale.bias, width);
        break;
    case OP_ROPE:
        if (op->in[1]) writer_refuse(w, "RoPE at a given position");
        count_is(w, "HEAD_WIDTH", op->rope.head_width);
        count_is(w, "FIRST", op->rope.first);
        count_is(w, "PAIRS", op->rope.pairs);
        flag_is(w, "ADJACENT", op->rope.adjacent);
        buffer_param(w, "turns", given(w, op, 2 * op->rope.pairs));
        break;
    case OP_BLEND:
        count_is(w, "TAPS", op->blend.taps);
        count_is(w, "AHEAD", op->blend.ahead);
        count_is(w, "RUN", y_width ? width / (y_width / op->blend.taps) : width);
        vector_param(w, "weight", op->blend.weight, (size_t)op->blend.taps * width);
        break;
    default: break;
    }
    launch_close(w);
}

static void write_norm(Writer *w, const FusedOutput *out) {
    const NormOp *op = &w->op->norm;
    ScaleOp scale = out->scale ? out->scale->scale : (ScaleOp){1};
    uint32_t width = value_width(w->program, out->value);
    launch_open(w, KERNEL_NORM, "reductions sums", REACH_ROWS, width / op->group);
    count_is(w, "THREADS", op->group > THREADS ? THREADS : THREADS / 4);
    count_is(w, "WIDTH", width);
    count_is(w, "GROUP", op->group);
    flag_is(w, "CENTRED", op->centred);
    number_is(w, "EPSILON", op->epsilon);
    buffer_param(w, "x", input(w, w->op->in[0]));
    buffer_param(w, "out", output(w, out->value));
    vector_param(w, "weight", op->weight, op->group);
    vector_param(w, "bias", op->bias, op->group);
    float_param(w, "factor", scale.factor);
    vector_param(w, "scale_weight", scale.weight, width);
    vector_param(w, "scale_bias", scale.bias, width);
    write_sums(w, out);
    launch_close(w);
}

static void write_hadamard(Writer *w) {
    const HadamardOp *op = &w->op->hadamard;
    uint32_t width = value_width(w->program, w->op->out);
    float *order = op->order ? mem_alloc(width, sizeof *order) : NULL;
    writer_has(w, order || !op->order);
    for (uint32_t i = 0; order && i < width; i++) order[i] = (float)op->order[i];
    if (op->block > WIDEST_HADAMARD) writer_refuse(w, "so wide a Hadamard transform");
    launch_open(w, KERNEL_HADAMARD, "", REACH_ROWS, width / op->block);
    count_is(w, "WIDTH", width);
    count_is(w, "BLOCK", op->block);
    buffer_param(w, "x", input(w, w->op->in[0]));
    buffer_param(w, "out", output(w, w->op->out));
    vector_param(w, "signs", op->signs, width);
    vector_param(w, "order", order, width);
    launch_close(w);
    mem_free(order);
}

_Static_assert((int)MAX_RANKED <= MOST_SORTED, "a bias or groups take one round");

static void write_choice(Writer *w) {
    const Op *op = w->op;
    RouteOp route = op->kind == OP_ROUTE ? op->route : (RouteOp){0};
    uint32_t width = value_width(w->program, op->in[0]), keys = NO_BUFFER;
    if (route_reads_words(&route)) writer_refuse(w, "routing by token");
    for (uint32_t count = width, chunks = 0; chunks != 1; count = chunks * MAX_PICKS) {
        uint32_t size = MAX_PICKS;
        while (size < MIN(count, MOST_SORTED)) size *= 2;
        chunks = (uint32_t)ceil_div(count, size);
        launch_open(w, KERNEL_CHOICE, "reductions", REACH_ROWS, chunks);
        count_is(w, "WIDTH", width);
        count_is(w, "COUNT", count);
        count_is(w, "SIZE", size);
        count_is(w, "PICKS", value_width(w->program, op->out));
        count_is(w, "GROUPS", route.groups);
        count_is(w, "KEPT_GROUPS", route.kept_groups);
        flag_is(w, "ROUTES", op->kind == OP_ROUTE);
        flag_is(w, "RESCALE", route.rescale);
        flag_is(w, "SIGMOID", route.sigmoid);
        flag_is(w, "ROOT_SOFTPLUS", route.root_softplus);
        buffer_param(w, "scores", input(w, op->in[0]));
        buffer_param(w, "keys", keys);
        buffer_param(w, "out",
                     keys =
                         chunks == 1 ? output(w, op->out) : scratch(w, 2ull * w->rows * chunks * MAX_PICKS));
        vector_param(w, "bias", route.bias, width);
        vector_param(w, "scales", route.scales, width);
        launch_close(w);
    }
}

void write_rowwise(Writer *w, const Fused *fused) {
    static const char *const sections[OP_KIND_COUNT] = {
        [OP_ADD] = "add",     [OP_GATE] = "gate",   [OP_ACTIVATE] = "activate", [OP_SCALE] = "scale",
        [OP_CLAMP] = "clamp", [OP_SLICE] = "slice", [OP_SELECT] = "select",     [OP_JOIN] = "join",
        [OP_MIX] = "mix",     [OP_ROPE] = "rope",   [OP_BLEND] = "blend"};
    OpKind kind = w->op->kind;
    if (sections[kind])
        write_element(w, sections[kind]);
    else if (kind == OP_NORM)
        write_norm(w, fused->out);
    else if (kind == OP_HADAMARD)
        write_hadamard(w);
    else if (kind == OP_ROUTE || kind == OP_TOP)
        write_choice(w);
    else
        writer_refuse(w, op_name(kind));
}
