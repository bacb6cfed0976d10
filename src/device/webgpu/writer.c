#include "device/webgpu/writer.h"

#include <float.h>
#include <math.h>

#include "base/embedded.h"

extern const EmbeddedFile shader_files[];

const char *const kernel_names[KERNEL_COUNT] = {"matvec",      "gemm",  "gemm16",   "narrow", "sort",
                                                "elementwise", "norm",  "hadamard", "choice", "store",
                                                "attend",      "merge", "conv",     "scan",   "relative"};

bool writer_has(Writer *w, bool enough) {
    if (!enough && !w->failed) w->failed = !fail_memory(w->error);
    return !w->failed;
}

void writer_refuse(Writer *w, const char *what) {
    if (w->failed) return;
    error_set(w->error, ERROR_UNSUPPORTED, "there is no WebGPU kernel for %s", what);
    w->failed = !fail_remedy(w->error, "Use the CPU.");
}

uint32_t scratch(Writer *w, uint64_t words) {
    return APPEND(w, w->compiled->buffers,
                  (Lifetime){words * sizeof(uint32_t), w->instruction, w->instruction});
}

uint32_t lasting(Writer *w, uint64_t words) {
    return APPEND(w, w->compiled->buffers, (Lifetime){words * sizeof(uint32_t), 0, UINT32_MAX});
}

uint32_t output(Writer *w, ValueId value) {
    uint32_t buffer = w->compiled->buffer_of[value] =
        scratch(w, (uint64_t)w->rows * value_row_bytes(w->program, value) / sizeof(uint32_t));
    if (!w->failed && w->program->values[value].tapped) w->compiled->buffers.items[buffer].last = UINT32_MAX;
    return buffer;
}

static uint32_t keep_alive(Writer *w, uint32_t buffer) {
    Lifetime *buffers = w->compiled->buffers.items;
    if (!w->failed) buffers[buffer].last = MAX(buffers[buffer].last, w->instruction);
    return buffer;
}

uint32_t input(Writer *w, ValueId value) {
    return value ? keep_alive(w, w->compiled->buffer_of[value]) : NO_BUFFER;
}

static bool rotate_alike(const Program *program, const Op *a, const Op *b) {
    return a->kind == OP_ROPE && b->kind == OP_ROPE && op_drafts(program, a) == op_drafts(program, b) &&
           a->rope.frequency == b->rope.frequency && a->rope.axis == b->rope.axis &&
           a->rope.pairs == b->rope.pairs && a->rope.magnitude == b->rope.magnitude;
}

uint32_t given(Writer *w, const Op *op, uint32_t width) {
    Compiled *c = w->compiled;
    for (size_t i = 0; i < c->givens.count; i++)
        if (rotate_alike(w->program, c->givens.items[i].op, op))
            return keep_alive(w, c->givens.items[i].buffer);
    uint32_t buffer = op->kind == OP_ROPE ? scratch(w, (uint64_t)w->rows * width) : output(w, op->out);
    APPEND(w, c->givens, (Given){op, buffer, width});
    if (!w->failed) c->buffers.items[buffer].first = 0;
    return buffer;
}

static void add_section(Writer *w, Str name) {
    for (const EmbeddedFile *file = shader_files; file->name; file++) {
        for (const char *at = file->content.data; (at = strstr(at, "//# "));) {
            at += strlen("//# ");
            if (strncmp(at, name.data, name.size) != 0 || at[name.size] != '\n') continue;
            const char *end = strstr(at += name.size, "//# ");
            buffer_append(&w->text, at, end ? (size_t)(end - at) : strlen(at));
        }
    }
}

void launch_open(Writer *w, Kernel kernel, const char *sections, Reach reach, uint64_t columns) {
    if (columns > MOST_GRID) writer_refuse(w, "so wide a layer");
    w->launch = (Launch){
        0, w->op->layer, reach, (uint32_t)columns, 1, w->program->values[w->op->out].selected, NO_REGION};
    w->shader = (Shader){.kernel = kernel};
    buffer_truncate(&w->text, 0);
    buffer_truncate(&w->fields, 0);
    if (kernel == KERNEL_GEMM16) buffer_printf(&w->text, "enable f16;\n");
    add_section(w, STR("common"));
    add_section(w, str_from(kernel_names[kernel]));
    for (size_t length; (length = strcspn(sections, " ")); sections += length + (sections[length] == ' '))
        add_section(w, (Str){sections, length});
    flag_is(w, "SELECTED", w->launch.selected);
}

void launch_close(Writer *w) {
    Compiled *c = w->compiled;
    buffer_printf(&w->text, "struct Params {%s}\n", buffer_str(&w->fields).data);
    if (!writer_has(w, !w->text.failed && !w->fields.failed)) return;
    while (w->launch.shader < c->shaders.count &&
           strcmp(c->shaders.items[w->launch.shader].source, w->text.data) != 0)
        w->launch.shader++;
    if (w->launch.shader == c->shaders.count &&
        writer_has(w, (w->shader.source = arena_copy(&c->arena, w->text.data, w->text.size))))
        APPEND(w, c->shaders, w->shader);
    APPEND(w, c->launches, w->launch);
}

void count_is(Writer *w, const char *name, uint32_t value) {
    buffer_printf(&w->text, "const %s = %uu;\n", name, value);
}

void flag_is(Writer *w, const char *name, bool value) {
    buffer_printf(&w->text, "const %s = %s;\n", name, value ? "true" : "false");
}

/* In hexadecimal, which is exact and has no decimal point for a locale to change. */
void number_is(Writer *w, const char *name, float value) {
    int exponent;
    float fraction = frexpf(isnormal(value) ? fabsf(value) : isinf(value) ? FLT_MAX : 0, &exponent);
    buffer_printf(&w->text, "const %s = %s0x%xp%df;\n", name, value < 0 ? "-" : "",
                  (unsigned)ldexpf(fraction, FLT_MANT_DIG), exponent - FLT_MANT_DIG);
}

void word_param(Writer *w, const char *name, uint32_t word) {
    buffer_printf(&w->fields, "%s: u32, ", name);
    w->launch.params[w->launch.param_count++] = word;
}

void float_param(Writer *w, const char *name, float value) {
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    word_param(w, name, word);
}

static void optional_param(Writer *w, const char *name, bool present, uint32_t word) {
    buffer_printf(&w->text, "const has_%s = %s;\n", name, present ? "true" : "false");
    word_param(w, name, present ? word : 0);
}

void buffer_param(Writer *w, const char *name, uint32_t buffer) {
    w->launch.buffer_mask |= (uint32_t)(buffer != NO_BUFFER) << w->launch.param_count;
    optional_param(w, name, buffer != NO_BUFFER, buffer);
}

/* The launch before is often the same product's other kernel, and has the same vectors. */
static size_t find_vector(const Writer *w, const float *items, size_t count) {
    const Compiled *c = w->compiled;
    size_t at =
        c->launches.count ? c->launches.items[c->launches.count - 1].params[w->launch.param_count] : 0;
    return at < c->vectors.count && count <= c->vectors.count - at &&
                   memcmp(c->vectors.items + at, (const void *)items, count * sizeof *items) == 0
               ? at
               : c->vectors.count;
}

void vector_param(Writer *w, const char *name, const float *items, size_t count) {
    Compiled *c = w->compiled;
    size_t at = items ? find_vector(w, items, count) : 0;
    optional_param(w, name, items, (uint32_t)at);
    if (!items || at < c->vectors.count ||
        !writer_has(w, mem_grow(&c->vectors.items, &c->vectors.capacity, at + count, sizeof *items)))
        return;
    memcpy(c->vectors.items + at, items, count * sizeof *items);
    c->vectors.count += count;
}

void write_sums(Writer *w, const FusedOutput *out) {
    buffer_param(w, "add0", input(w, out ? out->add[0] : 0));
    buffer_param(w, "add1", input(w, out ? out->add[1] : 0));
}
