#include "models/towers/parts.h"

#include <math.h>
#include <stdio.h>

#include "base/size.h"

typedef struct Names {
    char gguf[128], hf[192];
} Names;

static Weight in_scope(const Mason *m, Module module, const char *suffix, Names *names) {
    snprintf(names->gguf, sizeof names->gguf, "%s%s%s", m->gguf_scope, module.gguf, suffix);
    snprintf(names->hf, sizeof names->hf, "%s%s%s", m->hf_scope, module.hf, suffix);
    return (Weight){names->gguf, names->hf};
}

void enter_scope(Mason *m, const char *gguf, const char *hf) {
    snprintf(m->gguf_scope, sizeof m->gguf_scope, "%s", gguf);
    snprintf(m->hf_scope, sizeof m->hf_scope, "%s", hf);
}

bool enter_layer(Mason *m, const char *hf_list, uint32_t layer) {
    snprintf(m->gguf_scope, sizeof m->gguf_scope, "%c.blk.%u.", m->tower->sense == SENSE_SIGHT ? 'v' : 'a',
             layer);
    snprintf(m->hf_scope, sizeof m->hf_scope, "%s.%u.", hf_list, layer);
    m->loader.builder.layer++;
    return !m->loader.builder.failed;
}

Activation read_activation(Mason *m, const Json *name, Activation usual) {
    Str text = json_str(name);
    if (!name) return usual;
    if (str_is(text, "gelu")) return ACTIVATION_GELU;
    if (str_is(text, "silu")) return ACTIVATION_SILU;
    if (!str_is(text, "gelu_pytorch_tanh"))
        builder_fail(&m->loader.builder, ERROR_UNSUPPORTED, "its tower has the activation \"%.*s\"",
                     STR_ARG(text));
    return ACTIVATION_GELU_TANH;
}

void read_shape(Mason *m, const char *hf_layers, const char *hf_heads) {
    Loader *loader = &m->loader;
    m->tower->width = setting_size(loader, (Key){"embedding_length", "hidden_size"}, REQUIRED);
    m->tower->patch_side = setting_size(loader, (Key){"patch_size", "patch_size"}, 16);
    m->inner = setting_size(loader, (Key){"feed_forward_length", "intermediate_size"}, 4 * m->tower->width);
    m->layers = setting_size(loader, (Key){"block_count", hf_layers}, REQUIRED);
    m->heads = setting_size(loader, (Key){"attention.head_count", hf_heads}, REQUIRED);
    m->activation =
        read_activation(m, setting(loader, (Key){NULL, "hidden_act|hidden_activation"}), m->activation);
}

uint64_t processor_size(Mason *m, const Json *value, const char *name, uint64_t fallback, uint64_t most) {
    int64_t size = value ? json_int(value, 0) : (int64_t)fallback;
    if (size >= 1 && (uint64_t)size <= most) return (uint64_t)size;
    builder_fail(&m->loader.builder, ERROR_BAD_MODEL, "its processor's %s is not a usable size", name);
    return 1;
}

const Json *outer_setting(const Mason *m, const char *key) {
    return m->loader.gguf ? NULL : json_get(m->loader.checkpoint->settings, key);
}

ValueId stage_begin(Mason *m, Stage how, uint32_t inputs) {
    m->tower->stages[m->tower->stage_count] = how;
    return op_input(&m->loader.builder, inputs);
}

void stage_end(Mason *m, ValueId out) {
    Builder *builder = &m->loader.builder;
    Stage *stage = &m->tower->stages[m->tower->stage_count];
    Error *error = builder->error;
    stage->out = builder_tap(builder, out);
    bool ok = builder_finish(builder, &stage->program);
    m->tower->stage_count += ok;
    builder_start(builder, error);
    builder->failed |= !ok;
}

static Name stored_name(const Mason *m, Module module, const char *suffix) {
    Names names;
    Name name;
    Weight weight = in_scope(m, module, suffix, &names);
    snprintf(name.text, sizeof name.text, "%s%s", m->loader.hf_prefix,
             m->loader.gguf ? weight.gguf : weight.hf);
    return name;
}

const Tensor *module_tensor(const Mason *m, Module module, const char *suffix) {
    return checkpoint_find(m->loader.checkpoint, stored_name(m, module, suffix).text);
}

static bool holds_floats(const Tensor *tensor) {
    return tensor && !tensor->unsupported && format_traits(tensor->format)->block_weights == 1;
}

uint32_t module_values(const Mason *m, Module module, const char *suffix) {
    const Tensor *tensor = module_tensor(m, module, suffix);
    return holds_floats(tensor) ? (uint32_t)MIN(tensor->bytes / format_bytes(tensor->format, 1), INT32_MAX)
                                : 0;
}

Matrix module_matrix(Mason *m, Module module, const char *suffix, uint32_t inputs, uint32_t outputs) {
    Loader *loader = &m->loader;
    const Tensor *tensor = module_tensor(m, module, suffix);
    bool fits = tensor && !tensor->unsupported &&
                inputs % format_traits(tensor->format)->block_weights == 0 &&
                tensor->bytes == format_bytes(tensor->format, inputs) * outputs && tensor->bytes;
    if (!fits) {
        builder_fail(&loader->builder, layout_fault(loader), "the tensor %s is missing, or is not %u x %u",
                     stored_name(m, module, suffix).text, inputs, outputs);
        return (Matrix){.inputs = inputs, .outputs = outputs, .run = outputs, .stride = outputs};
    }
    loader->used[tensor - loader->checkpoint->tensors] = true;
    return (Matrix){tensor->name.data, tensor->file, tensor->offset, tensor->format, inputs,
                    outputs,           outputs,      outputs};
}

float *module_floats(Mason *m, Module module, const char *suffix, uint32_t count) {
    Builder *b = &m->loader.builder;
    Matrix matrix = module_matrix(m, module, suffix, count, 1);
    float *values = builder_alloc(b, count, sizeof *values);
    if (values && !m->loader.outline) b->failed = !matrix_read_floats(&matrix, 0, 1, values, b->error);
    return b->failed ? NULL : values;
}

uint32_t module_outputs(Mason *m, Module module) {
    Names names;
    return matrix_outputs(&m->loader, in_scope(m, module, "", &names));
}

Linear module_linear(Mason *m, Module module, uint32_t inputs, uint32_t outputs) {
    Names names;
    return load_linear(&m->loader, in_scope(m, module, "", &names), inputs, outputs);
}

uint32_t width_of(const Mason *m, ValueId x) {
    return m->loader.builder.failed ? 1 : value_width(&m->loader.builder.program, x);
}

ValueId through(Mason *m, ValueId x, Module module, uint32_t outputs) {
    return project(&m->loader, x, module_linear(m, module, width_of(m, x), outputs));
}

ValueId layer_norm(Mason *m, ValueId x, Module module, uint32_t width) {
    Names names;
    const float *weight = load_vector(&m->loader, in_scope(m, module, ".weight", &names), width, 1);
    const float *bias = load_vector(&m->loader, in_scope(m, module, ".bias", &names), width, 1);
    return op_norm(&m->loader.builder, x, (NormOp){width, m->epsilon, weight, bias, .centred = true});
}

ValueId rms_norm(Mason *m, ValueId x, Module module, uint32_t group) {
    Names names;
    const float *weight =
        module.gguf ? load_vector(&m->loader, in_scope(m, module, ".weight", &names), group, 1) : NULL;
    return op_norm(&m->loader.builder, x, (NormOp){group, m->epsilon, weight});
}

static ValueId bound(Mason *m, ValueId x, Module module, const char *least, const char *most) {
    bool promised =
        m->loader.checkpoint->is_onnx && json_bool(json_get(m->loader.config, "use_clipped_linears"), false);
    if (!promised && !module_tensor(m, module, least)) return x;
    const float *low = module_floats(m, module, least, 1), *high = module_floats(m, module, most, 1);
    return low && high ? op_clamp(&m->loader.builder, x, *low, *high) : 0;
}

ValueId bound_inputs(Mason *m, ValueId x, Module module) {
    return bound(m, x, module, ".input_min", ".input_max");
}

ValueId bound_outputs(Mason *m, ValueId x, Module module) {
    return bound(m, x, module, ".output_min", ".output_max");
}

Linear bounded_linear(Mason *m, Module module, uint32_t inputs, uint32_t outputs) {
    char inside[64];
    snprintf(inside, sizeof inside, "%s.linear", module.hf);
    return module_linear(m, (Module){module.gguf, inside}, inputs, outputs);
}

ValueId through_bounded(Mason *m, ValueId x, Module module, uint32_t outputs) {
    Linear linear = bounded_linear(m, module, width_of(m, x), outputs);
    return bound_outputs(m, project(&m->loader, bound_inputs(m, x, module), linear), module);
}

/* The text model scales all its embeddings, and these are meant to be left as they are. */
ValueId gemma_projection(Mason *m, ValueId x, Module module) {
    enter_scope(m, "mm.", "");
    x = through(m, rms_norm(m, x, (Module){0}, width_of(m, x)), module, m->text->width);
    return op_scale(&m->loader.builder, x, (ScaleOp){1 / sqrtf((float)m->text->width)});
}

RopeOp axial_rope(Mason *m, Axial axial) {
    Builder *b = &m->loader.builder;
    uint32_t each = axial.head_width / 4;
    float base = setting_float(&m->loader, (Key){NULL, "rope_parameters.rope_theta|rope_theta"}, axial.base);
    if (axial.head_width % 4)
        builder_fail(b, ERROR_BAD_MODEL, "RoPE cannot turn a head of %u in two axes", axial.head_width);
    float *frequency = builder_alloc(b, axial.head_width / 2, sizeof *frequency);
    uint8_t *axis = builder_alloc(b, axial.head_width / 2, 1);
    for (uint32_t i = 0; frequency && axis && i < 2 * each; i++) {
        frequency[i] = 1 / powf(base, ((float)(i % each) + axial.shifts[i / each]) / (float)each);
        axis[i] = axial.axes[i / each];
    }
    return (RopeOp){axial.head_width, 2 * each, .magnitude = 1, frequency, axis};
}

static void check_heads(Mason *m) {
    if (m->tower->width % m->heads)
        builder_fail(&m->loader.builder, ERROR_BAD_MODEL, "%u heads do not divide its width of %u", m->heads,
                     m->tower->width);
}

void read_apart(Mason *m, const Module modules[3], Looking *looking) {
    check_heads(m);
    for (size_t i = 0; i < COUNT_OF(looking->qkv); i++)
        looking->qkv[i] = module_linear(m, modules[i], m->tower->width, m->tower->width);
}

void read_fused(Mason *m, Module module, Looking *looking) {
    uint32_t width = m->tower->width;
    check_heads(m);
    Linear fused = module_linear(m, module, width, 3 * width);
    for (uint32_t i = 0; i < COUNT_OF(looking->qkv); i++)
        looking->qkv[i] = linear_rows(&m->loader, fused, i * width, width);
}

ValueId attend(Mason *m, ValueId x, const Looking *looking) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width, head_width = width / m->heads;
    ValueId qkv[3];
    for (int i = 0; i < 3; i++) qkv[i] = project(&m->loader, x, looking->qkv[i]);
    for (int i = 0; i < 2 && looking->head_norms[i].hf; i++)
        qkv[i] = rms_norm(m, qkv[i], looking->head_norms[i], head_width);
    for (int i = 0; looking->rope && i < 2; i++) qkv[i] = op_rope(b, qkv[i], *looking->rope);
    BidirectionalOp op = {m->heads, m->heads, 1 / sqrtf((float)head_width), looking->whole_step};
    return through(m, op_bidirectional(b, qkv[0], qkv[1], qkv[2], op), looking->out, width);
}

ValueId perceptron(Mason *m, ValueId x, Perceptron p) {
    x = op_activate(&m->loader.builder, through(m, x, p.up, p.inner), p.activation);
    return through(m, x, p.down, p.outputs);
}

ValueId layer_perceptron(Mason *m, ValueId x, const char *hf_up, const char *hf_down) {
    uint32_t width = m->tower->width;
    /* Some converters exchanged the two names. */
    bool exchanged = m->inner != width && module_outputs(m, (Module){"ffn_up", hf_up}) == width;
    Module up = {exchanged ? "ffn_down" : "ffn_up", hf_up},
           down = {exchanged ? "ffn_up" : "ffn_down", hf_down};
    return perceptron(m, x, (Perceptron){up, down, m->inner, width, m->activation});
}

ValueId plain_layer(Mason *m, ValueId x, const Looking *looking, const char *hf_up, const char *hf_down) {
    Builder *b = &m->loader.builder;
    uint32_t width = m->tower->width;
    x = op_add(b, x, attend(m, layer_norm(m, x, (Module){"ln1", "norm1"}, width), looking));
    return op_add(b, x,
                  layer_perceptron(m, layer_norm(m, x, (Module){"ln2", "norm2"}, width), hf_up, hf_down));
}
