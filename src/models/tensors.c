/* Finding a family's tensors, and checking them against its settings. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "models/loader.h"

bool loader_enter_layer(Loader *loader, uint32_t layer) {
    loader->in_layer = true;
    loader->builder.layer = loader->layer = layer;
    loader->blocks = layer + 1;
    return !loader->builder.failed;
}

void loader_leave_layers(Loader *loader) {
    loader->in_layer = false;
    loader->builder.layer = loader->blocks;
}

Loader loader_visit(Loader *loader, const Checkpoint *other) {
    Loader own = *loader;
    if (other == loader->checkpoint) return own;
    own.checkpoint = other;
    own.is_guest = true;
    own.gguf = other->kind == CHECKPOINT_GGUF;
    own.used = builder_alloc(&own.builder, other->tensor_count, sizeof *own.used);
    if (!own.used) own.checkpoint = loader->checkpoint, own.used = loader->used;
    return own;
}

void loader_pass_over(Loader *loader, const char *part) {
    for (size_t i = 0; i < loader->checkpoint->tensor_count; i++)
        loader->used[i] |= strstr(loader->checkpoint->tensors[i].name.data, part) != NULL;
}

static Name full_name(const Loader *loader, const char *prefix, const char *layers, const char *stem,
                      const char *suffix, bool as_usual) {
    Name own, name;
    snprintf(own.text, sizeof own.text, "%.128s%s", stem ? stem : "", suffix);
    if (!as_usual) own = spelled(loader, own.text);
    if (loader->in_layer)
        snprintf(name.text, sizeof name.text, "%s%s.%u.%.160s", prefix, layers, loader->layer, own.text);
    else
        snprintf(name.text, sizeof name.text, "%s%.160s", prefix, own.text);
    return name;
}

static Name gguf_name(const Loader *loader, const char *stem, const char *suffix) {
    return full_name(loader, "", loader->gguf_layers ? loader->gguf_layers : "blk", stem, suffix, false);
}

static Name stored_name(const Loader *loader, Weight weight, const char *suffix) {
    if (loader->gguf) return gguf_name(loader, weight.gguf, suffix);
    const char *prefix = loader->hf_prefix;
    /* The head stands outside the model proper. */
    if (weight.role == ROLE_HEAD)
        prefix = str_starts(str_from(prefix), STR("language_model.")) ? "language_model." : "";
    for (const char *at = weight.hf ? weight.hf : "";;) {
        Name stem;
        snprintf(stem.text, sizeof stem.text, "%.*s", (int)strcspn(at, "|"), at);
        /* An export may have the usual name, whatever the family's own spelling. */
        Name name = full_name(loader, prefix, loader->hf_layers, stem.text, suffix, true);
        if (!loader->checkpoint->is_onnx || !checkpoint_find(loader->checkpoint, name.text))
            name = full_name(loader, prefix, loader->hf_layers, stem.text, suffix, false);
        at += strlen(stem.text);
        if (!*at++ || checkpoint_find(loader->checkpoint, name.text)) return name;
    }
}

static const Tensor *find(const Loader *loader, Weight weight, const char *suffix) {
    return checkpoint_find(loader->checkpoint, stored_name(loader, weight, suffix).text);
}

void pass_over_weight(Loader *loader, Weight weight, const char *suffix) {
    if (find(loader, weight, suffix)) claim_tensor(loader, weight, suffix);
}

const Tensor *claim_tensor(Loader *loader, Weight weight, const char *suffix) {
    const Tensor *tensor = find(loader, weight, suffix);
    if (tensor)
        loader->used[tensor - loader->checkpoint->tensors] = true;
    else
        builder_fail(&loader->builder, layout_fault(loader), "the tensor %s is missing",
                     stored_name(loader, weight, suffix).text);
    return tensor;
}

/* Dimensions of 1 do not count: a folder's convolution is [taps, 1, channels] and GGUF's [taps, channels]. */
static Name shape_text(const uint64_t *dims, size_t rank) {
    Name shape = {"1"};
    for (size_t i = 0, used = 0; i < rank; i++)
        if (dims[i] != 1)
            used += (size_t)snprintf(shape.text + used, sizeof shape.text - used, "%s%" PRIu64,
                                     used ? " x " : "", dims[i]);
    return shape;
}

/* The tensor as a matrix of its first `outputs` rows, once its type and shape are checked. */
static Matrix claim(Loader *loader, Weight weight, const char *suffix, uint32_t inputs, uint32_t outputs,
                    uint32_t stack) {
    Builder *builder = &loader->builder;
    Matrix matrix = {.inputs = inputs, .outputs = outputs, .run = outputs, .stride = outputs};
    const Tensor *tensor = claim_tensor(loader, weight, suffix);
    if (!tensor) return matrix;
    Name has = shape_text(tensor->dims, TENSOR_MAX_RANK),
         wants = shape_text((uint64_t[]){inputs, outputs, stack}, 3);
    if (tensor->unsupported)
        builder_fail(builder, ERROR_UNSUPPORTED, "the tensor %s is stored as %.32s, which Weir cannot read",
                     tensor->name.data, tensor->unsupported);
    else if (strcmp(has.text, wants.text) != 0 || inputs % format_traits(tensor->format)->block_weights)
        builder_fail(builder, ERROR_BAD_MODEL, "the tensor %s is %s, but the model's settings make it %s",
                     tensor->name.data, has.text, wants.text);
    matrix.name = tensor->name.data;
    matrix.file = tensor->file;
    matrix.offset = tensor->offset;
    matrix.format = tensor->format;
    if (stack == 1) encoding_load_scales(loader, &matrix, 1);
    return matrix;
}

static void *keep(Loader *loader, const void *bytes, size_t size) {
    void *copy = builder_alloc(&loader->builder, size, 1);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

void export_tensor(Loader *loader, Weight weight, const char *suffix, ExportTensor tensor) {
    Export *export = loader->export;
    if (!export || !weight.gguf || loader->builder.failed) return;
    Name name = gguf_name(loader, weight.gguf, suffix);
    tensor.name = keep(loader, name.text, strlen(name.text) + 1);
    tensor.role = tensor.floats ? ROLE_EXACT : weight.role;
    tensor.layer = loader->builder.layer;
    tensor.inputs = weight.inputs;
    tensor.outputs = weight.outputs;
    if (mem_grow(&export->tensors, &export->capacity, export->count + 1, sizeof tensor))
        export->tensors[export->count++] = tensor;
    else
        builder_fail(&loader->builder, ERROR_OUT_OF_MEMORY, "out of memory");
}

static const float *load_floats(Loader *loader, Weight weight, const char *suffix, uint32_t width,
                                uint32_t count) {
    Builder *builder = &loader->builder;
    uint32_t gguf_width = weight.gguf_run ? weight.gguf_run : width,
             gguf_count = weight.gguf_run ? width / gguf_width : count;
    Matrix matrix = loader->gguf ? claim(loader, weight, suffix, gguf_width, gguf_count, 1)
                                 : claim(loader, weight, suffix, width, count, 1);
    float *values = builder_alloc(builder, (size_t)width * count, sizeof *values);
    if (!values) return NULL;
    builder->failed =
        !loader->outline && !matrix_read_floats(&matrix, 0, matrix.outputs, values, builder->error);
    for (size_t i = 0; i < (size_t)width * count; i++) {
        if (!loader->gguf && !loader->checkpoint->is_onnx && weight.hf_form == HF_MINUS_ONE) values[i] += 1;
        if (!loader->gguf && weight.hf_form == HF_LOG_NEGATIVE) values[i] = -expf(values[i]);
        if (!isfinite(values[i]))
            builder_fail(builder, ERROR_BAD_MODEL, "the tensor %s holds a value that is not a number",
                         matrix.name);
    }
    /* A lone run is all of one dimension, which GGUF calls its inputs. */
    if (count == 1) weight = (Weight){weight.gguf, .inputs = weight.outputs};
    export_tensor(loader, weight, suffix,
                  (ExportTensor){.dims = {gguf_width, gguf_count, 1}, .floats = values});
    return values;
}

const float *load_vector(Loader *loader, Weight weight, uint32_t width, uint32_t count) {
    return load_floats(loader, weight, "", width, count);
}

const float *load_stacked_vectors(Loader *loader, Weight weight, uint32_t width, uint32_t count,
                                  uint32_t stack) {
    Builder *builder = &loader->builder;
    Matrix matrix = load_stack(loader, weight, "", width, count, stack);
    float *values = builder_alloc(builder, size_product(loader, width, matrix.outputs), sizeof *values);
    if (values && !loader->outline)
        builder->failed = !matrix_read_floats(&matrix, 0, matrix.outputs, values, builder->error);
    return values;
}

const float *load_optional_vector(Loader *loader, Weight weight, uint32_t width, uint32_t count) {
    return has_vector(loader, weight) ? load_vector(loader, weight, width, count) : NULL;
}

int64_t *load_integers(Loader *loader, Weight weight, size_t count) {
    Builder *b = &loader->builder;
    const Tensor *t = claim_tensor(loader, weight, "");
    if (!t) return NULL;
    Str type = str_from(t->unsupported ? t->unsupported : "");
    size_t size = str_is(type, "I64") ? 8 : str_is(type, "I32") ? 4 : 0;
    if (!size || t->dims[0] * t->dims[1] != count || t->dims[2] != 1)
        builder_fail(b, ERROR_BAD_MODEL, "the tensor %s is not %zu integers", t->name.data, count);
    int64_t *values = builder_alloc(b, count, sizeof *values);
    if (!values || loader->outline) return values;
    b->failed = !file_read(t->file, t->offset, values, count * size, b->error);
    for (size_t i = count; size == 4 && i-- > 0;) {
        int32_t narrow;
        memcpy(&narrow, (char *)values + i * size, size);
        values[i] = narrow;
    }
    return values;
}

float *constant_vector(Loader *loader, float value, uint32_t count) {
    float *values = builder_alloc(&loader->builder, count, sizeof *values);
    for (uint32_t i = 0; values && i < count; i++) values[i] = value;
    return values;
}

bool has_vector(Loader *loader, Weight weight) {
    return find(loader, weight, "") != NULL;
}

void export_vector(Loader *loader, const char *name, const float *values, uint32_t count) {
    export_tensor(loader, (Weight){name}, "", (ExportTensor){.dims = {count, 1, 1}, .floats = values});
}

uint32_t matrix_outputs(Loader *loader, Weight weight) {
    const Tensor *tensor = find(loader, weight, ".weight");
    return tensor ? (uint32_t)MIN(tensor->dims[1], MAX_SETTING) : 0;
}

Linear export_linear(Loader *loader, Weight weight, Linear linear) {
    Matrix m = linear.matrix;
    if (loader->export)
        export_tensor(
            loader, weight, ".weight",
            (ExportTensor){.dims = {m.inputs, m.outputs, 1}, .matrices = keep(loader, &m, sizeof m)});
    if (linear.bias)
        export_tensor(loader, weight, ".bias",
                      (ExportTensor){.dims = {m.outputs, 1, 1}, .floats = linear.bias});
    return linear;
}

Linear load_linear(Loader *loader, Weight weight, uint32_t inputs, uint32_t outputs) {
    Linear linear =
        export_linear(loader, weight, (Linear){claim(loader, weight, ".weight", inputs, outputs, 1)});
    if (find(loader, weight, ".bias")) linear.bias = load_floats(loader, weight, ".bias", outputs, 1);
    linear.rotated = rotation_of(loader, &linear.matrix, weight.inputs);
    return linear;
}

Linear load_bare_linear(Loader *loader, Weight weight, uint32_t inputs, uint32_t outputs) {
    return export_linear(loader, weight,
                         (Linear){claim(loader, weight, loader->gguf ? ".weight" : "", inputs, outputs, 1)});
}

void load_linear_pair(Loader *loader, const char *merged, const Weight weights[2], uint32_t inputs,
                      const uint32_t outputs[2], Linear pair[2]) {
    bool is_merged = loader->gguf && matrix_outputs(loader, (Weight){merged});
    Linear both =
        is_merged ? load_linear(loader, (Weight){merged}, inputs, outputs[0] + outputs[1]) : (Linear){0};
    for (uint32_t i = 0; i < 2; i++)
        pair[i] = is_merged ? linear_rows(loader, both, i * outputs[0], outputs[i])
                            : load_linear(loader, weights[i], inputs, outputs[i]);
}

Matrix load_stack(Loader *loader, Weight weight, const char *suffix, uint32_t inputs, uint32_t outputs,
                  uint32_t count) {
    Matrix stack = claim(loader, weight, suffix, inputs, outputs, count);
    stack.outputs = stack.run = stack.stride = size_product(loader, outputs, count);
    return stack;
}

Matrix checked_view(Loader *loader, Matrix view) {
    if (!view.file) builder_fail(&loader->builder, ERROR_OUT_OF_MEMORY, "out of memory");
    return view;
}

static Matrix rows_of(Matrix whole, uint64_t first, uint32_t outputs) {
    whole.offset += first * matrix_row_bytes(&whole);
    whole.outputs = whole.run = whole.stride = outputs;
    return whole;
}

Linear linear_part(Loader *loader, Linear whole, uint32_t first, uint32_t outputs, uint32_t run,
                   uint32_t stride) {
    Linear part = {rows_of(whole.matrix, first, outputs), .rotated = whole.rotated};
    part.matrix.run = run;
    part.matrix.stride = stride;
    float *bias = whole.bias ? builder_alloc(&loader->builder, outputs, sizeof *bias) : NULL;
    for (uint32_t i = 0; bias && i < outputs; i++) bias[i] = whole.bias[first + i / run * stride + i % run];
    part.bias = bias;
    return part;
}

Linear linear_rows(Loader *loader, Linear whole, uint32_t first, uint32_t outputs) {
    return linear_part(loader, whole, first, outputs, outputs, outputs);
}
