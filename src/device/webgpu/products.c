/* The launches of projections and of routed experts. */
#include "device/webgpu/packing.h"
#include "device/webgpu/writer.h"

enum { MOST_EXPERTS = 4096 }; /* a workgroup has a counter for each */

/* One matrix's product, as the section of that name has it. */
typedef struct Product {
    const Matrix *matrix;
    uint32_t width, items_a_row, items_an_input;
    uint32_t x, input_gate, out, gate; /* buffers */
    const NormOp *norm;
    Activation input_activation, activation;
    bool one_gate, gates_itself;
    GateLimits limits;
    float factor;
    const float *bias, *scales;
    const FusedOutput *sums;

    uint32_t region, first_output, outputs;
    uint32_t matrix_words; /* of each part, or before this matrix in an expert's record */
    uint32_t experts, bank, picks, runs, order;
} Product;

static void write_format(Writer *w, Format format) {
    Packing p = packing_of(w->shader.format = format);
    const Scheme *s = p.scheme;
    count_is(w, "UNIT_WORDS", p.unit_words);
    count_is(w, "LOW_BITS", p.low_bits);
    flag_is(w, "BFLOAT", format == FORMAT_BF16);
    if (!s) return;
    count_is(w, "TOP_BITS", p.top_bits);
    count_is(w, "SCALES_AT", p.scales_at);
    count_is(w, "MINS_AT", p.mins_at);
    count_is(w, "BLOCK", s->weights);
    count_is(w, "SPAN", s->span);
    count_is(w, "SCALING", s->scaling);
    flag_is(w, "HAS_FIELDS", s->scale_bits);
    flag_is(w, "HAS_MINS", s->has_mins);
    flag_is(w, "HAS_LEVELS", s->levels);
    number_is(w, "SCALE_STEP", s->scale_step);
    number_is(w, "SCALE_BASE", s->scale_base);
    number_is(w, "CENTRE", s->centre);
    uint32_t levels[4] = {0};
    if (s->levels) memcpy(levels, s->levels, sizeof levels);
    static const char *const names[] = {"LEVELS0", "LEVELS1", "LEVELS2", "LEVELS3"};
    for (size_t i = 0; i < COUNT_OF(names); i++) count_is(w, names[i], levels[i]);
}

static void write_source(Writer *w, const Product *p) {
    count_is(w, "INPUTS", p->matrix->inputs);
    count_is(w, "ITEMS_A_ROW", p->items_a_row);
    count_is(w, "ITEMS_AN_INPUT", p->items_an_input);
    count_is(w, "INPUT_ACTIVATION", p->input_activation);
    flag_is(w, "NORMED", p->norm);
    number_is(w, "EPSILON", p->norm ? p->norm->epsilon : 0);
    buffer_param(w, "x", p->x);
    buffer_param(w, "input_gate", p->input_gate);
    vector_param(w, "norm", p->norm ? p->norm->weight : NULL, p->matrix->inputs);
}

static void write_sink(Writer *w, const Product *p) {
    count_is(w, "WIDTH", p->width);
    count_is(w, "OUTPUTS", p->outputs);
    count_is(w, "ACTIVATION", p->activation);
    flag_is(w, "ONE_GATE", p->one_gate);
    flag_is(w, "GATES_ITSELF", p->gates_itself);
    number_is(w, "MOST_GATE", p->limits.gate);
    number_is(w, "MOST_UP", p->limits.up);
    number_is(w, "LIFT", p->limits.lift);
    word_param(w, "first_output", p->first_output);
    float_param(w, "factor", p->factor);
    vector_param(w, "bias", p->bias, (size_t)MAX(p->experts, 1) * p->width);
    vector_param(w, "scales", p->scales, p->experts);
    buffer_param(w, "gate", p->gate);
    buffer_param(w, "out", p->out);
    write_sums(w, p->sums);
}

/* Returns the buffer that has the prefill rows' inputs in halves. */
static uint32_t write_narrowing(Writer *w, const Product *p) {
    uint32_t parts = p->items_a_row / p->items_an_input;
    uint32_t narrowed = scratch(w, (uint64_t)w->rows * parts * (ceil_div(p->matrix->inputs, 32) * 16 + 2));
    launch_open(w, KERNEL_NARROW, "source narrowed reductions", REACH_PREFILL_ROWS, 1);
    w->launch.depth = parts;
    w->launch.region = p->experts ? IN_POOL : NO_REGION;
    w->launch.bank = p->bank;
    write_source(w, p);
    buffer_param(w, "narrowed", narrowed);
    launch_close(w);
    return narrowed;
}

/* Decode rows take one kernel, and the others another. */
static void write_product(Writer *w, const Product *p) {
    bool codes = packing_of(p->matrix->format).scheme, halves = codes && w->halves;
    uint32_t narrowed = halves ? write_narrowing(w, p) : NO_BUFFER;
    const char *sections =
        codes ? "tiles narrowed source product sums codes" : "tiles source product sums floats";
    for (int decodes = 1; decodes >= 0; decodes--) {
        if (decodes)
            launch_open(w, KERNEL_MATVEC, sections, REACH_DECODE_ROWS, ceil_div(p->outputs, PACK_ROWS));
        else
            launch_open(w, halves ? KERNEL_GEMM16 : KERNEL_GEMM, sections,
                        p->experts ? REACH_EXPERT_RUNS : REACH_PREFILL_RUNS, ceil_div(p->outputs, GEMM_SIDE));
        w->launch.depth = decodes || !p->experts ? p->items_a_row : 1;
        w->launch.region = p->region;
        w->launch.bank = p->bank;
        write_format(w, p->matrix->format);
        write_source(w, p);
        write_sink(w, p);
        word_param(w, "matrix", p->matrix_words);
        word_param(w, "table", w->compiled->banks[p->bank].first_slot);
        buffer_param(w, "picks", p->picks);
        buffer_param(w, "runs", p->runs);
        buffer_param(w, "order", p->order);
        buffer_param(w, "narrowed", narrowed);
        launch_close(w);
    }
}

static Product product_of(Writer *w, const FusedInput *in) {
    Product p = {.items_a_row = 1,
                 .items_an_input = 1,
                 .x = input(w, in->value),
                 .gate = NO_BUFFER,
                 .factor = 1,
                 .picks = NO_BUFFER,
                 .runs = NO_BUFFER,
                 .order = NO_BUFFER};
    p.norm = in->norm ? &in->norm->norm : NULL;
    p.input_gate = in->activate ? p.x : input(w, in->gate ? in->gate->in[1] : 0);
    p.input_activation = in->gate ? in->gate->gate.activation : ACTIVATION_SIGMOID; /* x's own makes SiLU */
    return p;
}

static uint32_t find_region(Writer *w, Store wanted) {
    Compiled *c = w->compiled;
    for (uint32_t i = 0; op_drafts(w->program, w->op) && i < c->regions.count; i++) {
        const Store *s = &c->regions.items[i];
        if (s->matrix && matrix_same(s->matrix, wanted.matrix) && s->first_row == wanted.first_row &&
            s->parts == wanted.parts)
            return i;
    }
    return APPEND(w, c->regions, wanted);
}

/* A matrix that is too large for a buffer goes in pieces. */
static void write_dense(Writer *w, Product p, const ProjectOp *op) {
    uint64_t tile_bytes = packed_tile_bytes(p.matrix = &op->matrix);
    p.items_a_row = MAX(op->parts, 1);
    p.width = op->matrix.outputs / p.items_a_row;
    p.factor *= matrix_scale(p.matrix);
    p.bias = op->bias;
    uint32_t most =
        op->parts ? p.width : (uint32_t)MIN(MAX(w->most_bytes / tile_bytes, 1), MOST_GRID) * PACK_ROWS;
    for (; p.first_output < p.width; p.first_output += p.outputs) {
        p.outputs = MIN(p.width - p.first_output, most);
        uint64_t bytes = ceil_div(p.outputs, PACK_ROWS) * tile_bytes;
        p.matrix_words = (uint32_t)(bytes / sizeof(uint32_t));
        p.region = find_region(w, (Store){STORE_WEIGHTS, bytes * p.items_a_row, .matrix = p.matrix,
                                          p.first_output, p.outputs, p.items_a_row});
        write_product(w, &p);
    }
}

void write_projection(Writer *w, const FusedInput *in, const FusedOutput *out) {
    Product p = product_of(w, in);
    if (out->partner) {
        p.out = scratch(w, (uint64_t)w->rows * out->partner->project.matrix.outputs);
        write_dense(w, p, &out->partner->project);
        p.gate = p.out;
    } else if (out->gate) {
        p.gate = input(w, out->gate->in[1]);
        p.one_gate = value_width(w->program, out->gate->in[1]) == 1;
    }
    if (out->gate) p.activation = out->gate->gate.activation;
    if (out->scale) p.factor = out->scale->scale.factor;
    p.out = output(w, out->value);
    p.sums = out;
    write_dense(w, p, &out->op->project);
}

/* Moves `p` on to the record's next matrix. */
static void write_expert_part(Writer *w, Product *p, const Matrix *matrices, const float *bias) {
    float *scales = mem_alloc(p->experts, sizeof *scales);
    if (!scales) {
        writer_has(w, false);
        return;
    }
    p->scales = NULL;
    for (uint32_t i = 0; i < p->experts; i++)
        if ((scales[i] = matrix_scale(&matrices[i])) != 1) p->scales = scales;
    p->matrix = matrices;
    p->width = p->outputs = matrices->outputs;
    p->bias = bias;
    write_product(w, p);
    p->matrix_words += (uint32_t)(packed_matrix_bytes(matrices) / sizeof(uint32_t));
    p->scales = NULL;
    mem_free(scales);
}

static void write_sort(Writer *w, const Product *p) {
    launch_open(w, KERNEL_SORT, "", REACH_PREFILL, 1);
    count_is(w, "EXPERTS", p->experts);
    count_is(w, "PICKS", p->items_a_row);
    buffer_param(w, "picks", p->picks);
    buffer_param(w, "runs", p->runs);
    buffer_param(w, "order", p->order);
    launch_close(w);
}

void write_experts(Writer *w, const Fused *fused) {
    const ExpertsOp *op = &w->op->experts;
    const ExpertBank *bank = &w->program->banks[op->bank];
    uint32_t picks = value_width(w->program, w->op->in[1]), width = bank->down->outputs,
             items = w->rows * picks;
    Product p = product_of(w, fused->in);
    p.items_a_row = p.items_an_input = picks;
    p.region = IN_POOL, p.experts = bank->count, p.bank = op->bank;
    p.picks = input(w, w->op->in[1]);
    p.runs = scratch(w, 2ull * most_expert_runs(bank->count, items));
    p.order = scratch(w, items);
    w->compiled->banks[op->bank] = (BankUse){w->compiled->slot_count, picks, p.picks};
    w->compiled->slot_count += bank->count;
    if (bank->count > MOST_EXPERTS || 2 * expert_size(bank, packed_matrix_bytes) > w->most_bytes)
        writer_refuse(w, "so many or such large experts");
    write_sort(w, &p);

    if (bank->gate) {
        p.out = scratch(w, (uint64_t)items * bank->gate->outputs);
        write_expert_part(w, &p, bank->gate, bank->gate_bias);
        p.gate = p.out;
    }
    p.out = scratch(w, (uint64_t)items * bank->up->outputs);
    p.gates_itself = !bank->gate, p.activation = op->activation, p.limits = op->limits;
    write_expert_part(w, &p, bank->up, bank->up_bias);

    p.x = p.out, p.norm = NULL, p.items_an_input = 1;
    p.input_gate = p.gate = NO_BUFFER, p.gates_itself = false;
    p.out = scratch(w, (uint64_t)items * width);
    write_expert_part(w, &p, bank->down, bank->down_bias);

    open_elementwise(w, "combine sums", REACH_ROWS,
                     (uint32_t[]){p.out, p.picks, output(w, fused->out->value)},
                     (uint32_t[]){picks * width, 2 * picks, width});
    write_sums(w, fused->out);
    launch_close(w);
}
