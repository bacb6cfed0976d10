/* Finding a family's tensors, and checking them against its settings. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/size.h"
#include "models/loader.h"

typedef struct Name {
    char text[192];
} Name;

bool loader_enter_layer(Loader *loader, uint32_t layer) {
    loader->in_layer = true;
    loader->builder.layer = layer;
    loader->blocks = layer + 1;
    return !loader->builder.failed;
}

void loader_leave_layers(Loader *loader) {
    loader->in_layer = false;
    loader->builder.layer = loader->blocks;
}

void loader_pass_over(Loader *loader, const char *part) {
    for (size_t i = 0; i < loader->checkpoint->tensor_count; i++)
        loader->used[i] |= strstr(loader->checkpoint->tensors[i].name.data, part) != NULL;
}

static Name gguf_name(const Loader *loader, const char *stem, const char *suffix) {
    Name name;
    if (loader->in_layer)
        snprintf(name.text, sizeof name.text, "blk.%u.%s%s", loader->builder.layer, stem, suffix);
    else
        snprintf(name.text, sizeof name.text, "%s%s", stem, suffix);
    return name;
}

static Name stored_name(const Loader *loader, Weight weight, const char *suffix) {
    if (loader->gguf) return gguf_name(loader, weight.gguf ? weight.gguf : "", suffix);
    Name name;
    const char *stem = weight.hf ? weight.hf : "";
    if (loader->in_layer)
        snprintf(name.text, sizeof name.text, "%s%s.%u.%s%s", loader->hf_prefix, loader->hf_layers,
                 loader->builder.layer, stem, suffix);
    else /* the head stands outside the model proper */
        snprintf(name.text, sizeof name.text, "%s%s%s", weight.role == ROLE_HEAD ? "" : loader->hf_prefix,
                 stem, suffix);
    return name;
}

static const Tensor *find(const Loader *loader, Weight weight, const char *suffix) {
    return checkpoint_find(loader->checkpoint, stored_name(loader, weight, suffix).text);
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
    const Tensor *tensor = find(loader, weight, suffix);
    if (!tensor) {
        builder_fail(builder, ERROR_BAD_MODEL, "the tensor %s is missing",
                     stored_name(loader, weight, suffix).text);
        return matrix;
    }
    Name has = shape_text(tensor->dims, TENSOR_MAX_RANK),
         wants = shape_text((uint64_t[]){inputs, outputs, stack}, 3);
    if (tensor->unsupported)
        builder_fail(builder, ERROR_UNSUPPORTED, "the tensor %s is stored as %.32s, which Weir cannot read",
                     tensor->name.data, tensor->unsupported);
    else if (strcmp(has.text, wants.text) != 0 || inputs % format_traits(tensor->format)->block_weights)
        builder_fail(builder, ERROR_BAD_MODEL, "the tensor %s is %s, but the model's settings make it %s",
                     tensor->name.data, has.text, wants.text);
    loader->used[tensor - loader->checkpoint->tensors] = true;
    matrix.name = tensor->name.data;
    matrix.file = tensor->file;
    matrix.offset = tensor->offset;
    matrix.format = tensor->format;
    return matrix;
}

static void *keep(Loader *loader, const void *bytes, size_t size) {
    void *copy = builder_alloc(&loader->builder, size, 1);
    return copy ? memcpy(copy, bytes, size) : NULL;
}

static void export_tensor(Loader *loader, Weight weight, const char *suffix, ExportTensor tensor) {
    Export *export = loader->export;
    if (!export || loader->builder.failed) return;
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
    Matrix matrix = claim(loader, weight, suffix, width, count, 1);
    float *values = builder_alloc(builder, (size_t)width * count, sizeof *values);
    if (!values) return NULL;
    builder->failed = !loader->outline && !matrix_read_floats(&matrix, 0, count, values, builder->error);
    for (size_t i = 0; i < (size_t)width * count; i++) {
        if (!loader->gguf && weight.hf_form == HF_MINUS_ONE) values[i] += 1;
        if (!loader->gguf && weight.hf_form == HF_LOG_NEGATIVE) values[i] = -expf(values[i]);
        if (!isfinite(values[i]))
            builder_fail(builder, ERROR_BAD_MODEL, "the tensor %s holds a value that is not a number",
                         matrix.name);
    }
    /* A lone run is all of one dimension, which GGUF calls its inputs. */
    if (count == 1) weight = (Weight){weight.gguf, .inputs = weight.outputs};
    export_tensor(loader, weight, suffix, (ExportTensor){.dims = {width, count, 1}, .floats = values});
    return values;
}

const float *load_vector(Loader *loader, Weight weight, uint32_t width, uint32_t count) {
    return load_floats(loader, weight, "", width, count);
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

Linear load_linear(Loader *loader, Weight weight, uint32_t inputs, uint32_t outputs) {
    Linear linear = {claim(loader, weight, ".weight", inputs, outputs, 1)};
    if (loader->export)
        export_tensor(loader, weight, ".weight",
                      (ExportTensor){.dims = {inputs, outputs, 1},
                                     .matrices = keep(loader, &linear.matrix, sizeof(Matrix))});
    if (find(loader, weight, ".bias")) linear.bias = load_floats(loader, weight, ".bias", outputs, 1);
    return linear;
}

static Matrix rows_of(Matrix whole, uint64_t first, uint32_t outputs) {
    whole.offset += first * matrix_row_bytes(&whole);
    whole.outputs = whole.run = whole.stride = outputs;
    return whole;
}

Linear linear_part(Loader *loader, Linear whole, uint32_t first, uint32_t outputs, uint32_t run,
                   uint32_t stride) {
    Linear part = {rows_of(whole.matrix, first, outputs)};
    part.matrix.run = run;
    part.matrix.stride = stride;
    float *bias = whole.bias ? builder_alloc(&loader->builder, outputs, sizeof *bias) : NULL;
    for (uint32_t i = 0; bias && i < outputs; i++) bias[i] = whole.bias[first + i / run * stride + i % run];
    part.bias = bias;
    return part;
}

/* One of an expert's three matrices. */
typedef struct ExpertPart {
    const char *gguf, *hf;
    uint32_t inputs, outputs;
    int fused_at; /* its place in a fused gate and up tensor, or -1 */
} ExpertPart;

static const Matrix *load_expert_part(Loader *loader, const char *module, ExpertPart part, uint32_t count) {
    const char *suffix = loader->gguf ? ".weight" : "";
    Name fused_name, stacked_name, own_name;
    snprintf(fused_name.text, sizeof fused_name.text, "%s.gate_up_proj", module);
    snprintf(stacked_name.text, sizeof stacked_name.text, "%s.%s", module, part.hf);
    Weight fused = {"ffn_gate_up_exps", fused_name.text};
    Weight stacked = {part.gguf, stacked_name.text, part.fused_at < 0 ? ROLE_SENSITIVE : ROLE_ORDINARY};

    uint32_t first = 0, stride = 0; /* in rows of `stack`; no stride means a tensor per expert */
    Matrix stack = {0};
    if (part.fused_at >= 0 && find(loader, fused, suffix)) {
        first = part.fused_at * part.outputs;
        stride = 2 * part.outputs;
        stack = claim(loader, fused, suffix, part.inputs, stride, count);
    } else if (loader->gguf || find(loader, stacked, suffix)) {
        stride = part.outputs;
        stack = claim(loader, stacked, suffix, part.inputs, stride, count);
    }
    Matrix *matrices = builder_alloc(&loader->builder, count, sizeof *matrices);
    for (uint32_t i = 0; i < count && !loader->builder.failed; i++) {
        if (stride) {
            matrices[i] = rows_of(stack, (uint64_t)i * stride + first, part.outputs);
        } else {
            snprintf(own_name.text, sizeof own_name.text, "%s.%u.%s", module, i, part.hf);
            matrices[i] =
                claim(loader, (Weight){NULL, own_name.text}, ".weight", part.inputs, part.outputs, 1);
        }
    }
    export_tensor(loader, stacked, ".weight",
                  (ExportTensor){.dims = {part.inputs, part.outputs, count}, .matrices = matrices});
    return matrices;
}

ExpertBank load_experts(Loader *loader, const char *hf_module, uint32_t count, uint32_t outer,
                        uint32_t inner) {
    ExpertBank bank = {count};
    bank.gate = load_expert_part(loader, hf_module,
                                 (ExpertPart){"ffn_gate_exps", "gate_proj", outer, inner, 0}, count);
    bank.up =
        load_expert_part(loader, hf_module, (ExpertPart){"ffn_up_exps", "up_proj", outer, inner, 1}, count);
    bank.down = load_expert_part(loader, hf_module,
                                 (ExpertPart){"ffn_down_exps", "down_proj", inner, outer, -1}, count);
    return bank;
}
