/* BERT and XLM-RoBERTa, as sentence encoders: every token sees every other, and each norm follows its sum. */
#include <math.h>

#include "base/size.h"
#include "models/blocks/pooling.h"

typedef struct Encoder {
    Loader *loader;
    uint32_t width, heads, inner;
    float epsilon;
} Encoder;

typedef struct NormNames {
    Weight weight, bias, old_weight, old_bias;
} NormNames;

#define NORM_NAMES(gguf, hf)                                                                                 \
    ((NormNames){{gguf ".weight", hf ".LayerNorm.weight"},                                                   \
                 {gguf ".bias", hf ".LayerNorm.bias"},                                                       \
                 {NULL, hf ".LayerNorm.gamma"},                                                              \
                 {NULL, hf ".LayerNorm.beta"}})

static ValueId layer_norm(const Encoder *e, ValueId x, NormNames names) {
    bool old = has_vector(e->loader, names.old_weight);
    const float *weight = load_vector(e->loader, old ? names.old_weight : names.weight, e->width, 1);
    const float *bias = load_vector(e->loader, old ? names.old_bias : names.bias, e->width, 1);
    return op_norm(&e->loader->builder, x, (NormOp){e->width, e->epsilon, weight, bias, .centred = true});
}

static ValueId dense(const Encoder *e, ValueId x, Weight weight, uint32_t inputs, uint32_t outputs) {
    Linear linear = load_linear(e->loader, weight, inputs, outputs);
    if (!linear.bias)
        builder_fail(&e->loader->builder, ERROR_BAD_MODEL, "the tensor %s has no bias", linear.matrix.name);
    return project(e->loader, x, linear);
}

/* RoBERTa counts positions from the one after its padding token's id. GGUF drops the rows before that. */
static uint32_t first_position(Loader *loader) {
    if (loader->gguf || str_is(json_str(setting(loader, (Key){NULL, "model_type"})), "bert")) return 0;
    int64_t padding = json_int(setting(loader, (Key){NULL, "pad_token_id"}), 1);
    return padding >= 0 && padding < MAX_SETTING ? (uint32_t)padding + 1 : MAX_SETTING;
}

static ValueId embed(const Encoder *e, Model *model) {
    Loader *loader = e->loader;
    Builder *b = &loader->builder;
    Weight words = {"token_embd", "embeddings.word_embeddings", ROLE_EMBEDDING};
    Weight places = {"position_embd", "embeddings.position_embeddings", ROLE_EXACT};
    Weight types = {"token_types.weight", "embeddings.token_type_embeddings.weight"};
    uint32_t rows = setting_size(loader, (Key){"context_length", "max_position_embeddings"}, REQUIRED);
    uint32_t first = first_position(loader);
    if (first >= rows) builder_fail(b, ERROR_BAD_MODEL, "its pad_token_id leaves it no positions");
    model->context = b->failed ? 1 : rows - first;
    model->vocabulary =
        setting_size(loader, (Key){"vocab_size", "vocab_size"}, matrix_outputs(loader, words));

    Linear table = load_linear(loader, places, e->width, rows);
    table = linear_part(loader, table, first, model->context, model->context, model->context);
    ValueId x = op_embed(b, load_linear(loader, words, e->width, model->vocabulary).matrix);
    x = op_add(b, x, op_lookup(b, table.matrix, 0));
    /* A lone text is all of the first type. */
    uint32_t type_count = matrix_outputs(loader, (Weight){"token_types", "embeddings.token_type_embeddings"});
    x = op_scale(b, x, (ScaleOp){1, .bias = load_vector(loader, types, e->width, MAX(type_count, 1))});
    return layer_norm(e, x, NORM_NAMES("token_embd_norm", "embeddings"));
}

static ValueId layer(const Encoder *e, ValueId x) {
    Builder *b = &e->loader->builder;
    uint32_t width = e->width, head_width = width / e->heads;
    ValueId q = dense(e, x, (Weight){"attn_q", "attention.self.query"}, width, width);
    ValueId k = dense(e, x, (Weight){"attn_k", "attention.self.key"}, width, width);
    ValueId v = dense(e, x, (Weight){"attn_v", "attention.self.value"}, width, width);
    ValueId h =
        op_bidirectional(b, q, k, v, (BidirectionalOp){e->heads, e->heads, 1 / sqrtf((float)head_width)});
    h = dense(e, h, (Weight){"attn_output", "attention.output.dense"}, width, width);
    x = layer_norm(e, op_add(b, x, h), NORM_NAMES("attn_output_norm", "attention.output"));
    h = op_activate(b, dense(e, x, (Weight){"ffn_up", "intermediate.dense"}, width, e->inner),
                    ACTIVATION_GELU);
    h = dense(e, h, (Weight){"ffn_down", "output.dense"}, e->inner, width);
    return layer_norm(e, op_add(b, x, h), NORM_NAMES("layer_output_norm", "output"));
}

/* A checkpoint that was saved with a head puts the encoder under its family's name. */
static const char *find_prefix(const Checkpoint *checkpoint) {
    if (checkpoint_find(checkpoint, "bert.embeddings.word_embeddings.weight")) return "bert.";
    return checkpoint_find(checkpoint, "roberta.embeddings.word_embeddings.weight") ? "roberta." : "";
}

static void build(Loader *loader, Model *model) {
    Encoder e = {loader};
    loader->hf_prefix = find_prefix(loader->checkpoint);
    loader->hf_layers = "encoder.layer";
    if (loader->export) builder_fail(&loader->builder, ERROR_UNSUPPORTED, "Weir does not convert encoders");
    setting_must_be(loader, (Key){NULL, "hidden_act"}, "gelu");
    setting_must_be(loader, (Key){NULL, "position_embedding_type"}, "absolute");
    setting_must_be_off(loader, (Key){"attention.causal", "is_decoder"});
    model->layers = setting_size(loader, (Key){"block_count", "num_hidden_layers"}, REQUIRED);
    model->width = e.width = setting_size(loader, (Key){"embedding_length", "hidden_size"}, REQUIRED);
    e.heads = setting_size(loader, (Key){"attention.head_count", "num_attention_heads"}, REQUIRED);
    e.inner = setting_size(loader, (Key){"feed_forward_length", "intermediate_size"}, REQUIRED);
    e.epsilon = setting_float(loader, (Key){"attention.layer_norm_epsilon", "layer_norm_eps"}, 1e-12f);
    if (e.width % e.heads)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "%u heads do not divide its width", e.heads);

    ValueId x = embed(&e, model);
    for (uint32_t i = 0; i < model->layers && loader_enter_layer(loader, i); i++) x = layer(&e, x);
    model->hidden = builder_tap(&loader->builder, x);
    pooling_read(loader, model);
    /* The heads of pretraining. A classifier is not among them, and so is refused. */
    static const char *const unread[] = {"pooler.", "cls.predictions.", "cls.seq_relationship.", "lm_head.",
                                         "embeddings.position_ids"};
    for (size_t i = 0; i < COUNT_OF(unread); i++) loader_pass_over(loader, unread[i]);
}

const Family bert_family = {"bert", {"bert", "xlm-roberta"}, build};
