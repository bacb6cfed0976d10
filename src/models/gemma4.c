/* Gemma 4. Sliding and full layers have heads of different shapes, and each branch has a norm at both ends.
 * The small models add an embedding for each layer and let late layers share earlier keys and values; 26B-A4B
 * has experts beside its dense networks. Its drafter, the assistant, is a narrow model whose layers all
 * share. DiffusionGemma is 26B-A4B with a canvas. */
#include <math.h>

#include "models/draft/parts.h"

static const Spelling spellings[] = {
    {"hidden_act", "hidden_activation"},
    {"num_experts_per_tok", "top_k_experts"},
    {"mlp.gate", "router.proj"},
    {"mlp.experts", "experts"},
    {0},
};

static const Key kv_heads_key = {"attention.head_count_kv", "num_key_value_heads"};
static const Key inner_key = {"feed_forward_length", "intermediate_size"};

typedef struct Gemma {
    Trunk trunk;
    Windows windows;
    Attention full, sliding;
    uint32_t first_borrower;
    uint32_t own_width; /* of each layer's own embedding, or 0 */
    int32_t *inner;     /* [layer] */
    Mixture mixture;
    ValueId in_canvas; /* for DiffusionGemma: 1 or 0 */
} Gemma;

typedef struct HeadShape {
    uint32_t kv_heads, width;
} HeadShape;

/* Newer folders list each full layer's changes. Tensors that do not fit the outcome are refused later. */
static HeadShape read_overrides(Loader *loader, Key key, HeadShape shape) {
    const Json *layers = setting(loader, key), *config = loader->config;
    for (size_t i = 0; json_is(layers, JSON_OBJECT) && i < layers->count; i++) {
        const Json *changes = loader->config = &layers->members[i].value;
        size_t known = !!json_get(changes, "head_dim") + !!json_get(changes, kv_heads_key.hf);
        shape.width = setting_size(loader, (Key){NULL, "head_dim"}, shape.width);
        shape.kv_heads = setting_size(loader, (Key){NULL, kv_heads_key.hf}, shape.kv_heads);
        loader->config = config;
        if (!json_is(changes, JSON_OBJECT) || changes->count != known) setting_refuse(loader, key);
    }
    return shape;
}

static bool diffuses(const Loader *loader) {
    return str_starts(str_from(loader->family->architecture), STR("diffusion"));
}

/* In the full layers. */
static bool values_are_keys(Loader *loader) {
    return setting_flag(loader, (Key){NULL, "attention_k_eq_v"}, diffuses(loader));
}

static void read_folder_heads(Loader *loader, HeadShape shapes[2]) {
    Key overrides = {NULL, "per_layer_config"};
    shapes[1].kv_heads = setting_size(loader, (Key){NULL, kv_heads_key.hf}, REQUIRED);
    shapes[1].width = setting_size(loader, (Key){NULL, "head_dim"}, 256);
    shapes[0] = read_overrides(loader, overrides, shapes[1]);
    if (setting(loader, overrides)) return;
    shapes[0].width = setting_size(loader, (Key){NULL, "global_head_dim"}, 512);
    if (values_are_keys(loader))
        shapes[0].kv_heads =
            setting_size(loader, (Key){NULL, "num_global_key_value_heads"}, shapes[1].kv_heads);
}

static void read_attention(Gemma *g) {
    static const Key widths[2][2] = {{{"attention.key_length"}, {"attention.value_length"}},
                                     {{"attention.key_length_swa"}, {"attention.value_length_swa"}}};
    Loader *loader = g->trunk.loader;
    HeadShape shapes[2] = {{1}, {1}}; /* full, sliding */
    if (!loader->gguf) read_folder_heads(loader, shapes);
    int32_t *kv_heads = builder_alloc(&loader->builder, g->trunk.layers, sizeof *kv_heads);
    for (uint32_t i = 0; kv_heads && i < g->trunk.layers; i++) {
        HeadShape *shape = &shapes[g->windows.sliding[i]];
        if (loader->gguf) shape->kv_heads = setting_of_layer(loader, kv_heads_key, i);
        kv_heads[i] = (int32_t)shape->kv_heads;
    }
    export_list(loader, kv_heads_key.gguf, kv_heads, g->trunk.layers);
    for (int sliding = 0; sliding < 2; sliding++) {
        uint32_t width = setting_size(loader, widths[sliding][0], shapes[sliding].width);
        if (setting_size(loader, widths[sliding][1], width) != width)
            setting_refuse(loader, widths[sliding][1]);
        AttentionStyle style = {.rope = {.scope = sliding ? ROPE_SLIDING_LAYERS : ROPE_FULL_LAYERS},
                                .qk_norm = QK_NORM_HEADS,
                                .value_norm = true};
        Attention *a = sliding ? &g->sliding : &g->full;
        *a = attention_shaped(&g->trunk, style, shapes[sliding].kv_heads, width);
        a->op.scale = 1;
    }
    g->sliding.op.window = g->windows.size;
    g->full.values_are_keys = values_are_keys(loader);
}

static void read_networks(Gemma *g) {
    Loader *loader = g->trunk.loader;
    bool doubled = setting_flag(loader, (Key){NULL, "use_double_wide_mlp"}, false);
    g->inner = builder_alloc(&loader->builder, g->trunk.layers, sizeof *g->inner);
    for (uint32_t i = 0; g->inner && i < g->trunk.layers; i++)
        g->inner[i] = (int32_t)size_product(loader, setting_of_layer(loader, inner_key, i),
                                            doubled && i >= g->first_borrower ? 2 : 1);
    export_list(loader, inner_key.gguf, g->inner, g->trunk.layers);
    if (setting_flag(loader, (Key){NULL, "enable_moe_block"},
                     diffuses(loader) || setting_count(loader, (Key){"expert_count"}) > 0))
        g->mixture = mixture_read(&g->trunk, (MixtureStyle){.rescale = true});
}

static Gemma read_settings(Loader *loader, Model *model, bool drafts) {
    Key shared_key = {"attention.shared_kv_layers", "num_kv_shared_layers"};
    Key own_key = {"embedding_length_per_layer_input", "hidden_size_per_layer_input"};
    Key bidirectional = {NULL, "use_bidirectional_attention"};
    setting_must_be(loader, bidirectional, "vision");
    if (setting_flag(loader, (Key){NULL, "attention_bias"}, false))
        export_refuse(loader, "its attention_bias");
    Gemma g = {trunk_read(loader, model,
                          (TrunkStyle){ACTIVATION_GELU_TANH, .varies = true, .drafts = drafts,
                                       .looks_ahead = diffuses(loader)})};
    g.trunk.logit_cap = setting_amount(loader, (Key){"final_logit_softcapping", "final_logit_softcapping"});
    export_float(loader, "final_logit_softcapping", g.trunk.logit_cap);
    g.windows = windows_read(&g.trunk, 0);
    uint32_t shared = drafts ? g.trunk.layers : setting_count(loader, shared_key);
    if (!drafts && shared >= g.trunk.layers) setting_refuse(loader, shared_key);
    g.first_borrower = g.trunk.layers - shared;
    g.own_width = setting_count(loader, own_key);
    export_size(loader, own_key.gguf, g.own_width);
    read_attention(&g);
    read_networks(&g);
    /* GGUF does not say. Of the published models, those without per-layer embeddings do. */
    model->sees_blocks = g.sliding.op.sees_blocks =
        loader->gguf ? !g.own_width : json_is(setting(loader, bidirectional), JSON_STRING);
    g.full.op.sees_blocks = model->sees_blocks && diffuses(loader);
    return g;
}

static ValueId norm(const Gemma *g, ValueId x, const char *gguf, const char *hf) {
    return trunk_norm(&g->trunk, x, gguf, hf, g->trunk.width);
}

/* Every layer's own embedding, side by side: a row of a table, mixed with a projection of the stream. */
static ValueId embed_for_layers(const Gemma *g, ValueId x, uint32_t vocabulary) {
    const Trunk *trunk = &g->trunk;
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t all = size_product(loader, trunk->layers, g->own_width);
    Linear table =
        load_linear(loader, (Weight){"per_layer_token_embd", "embed_tokens_per_layer"}, all, vocabulary);
    ValueId looked_up = op_embed_tokens(b, table.matrix, 0);
    x = project(loader, x,
                load_linear(loader, (Weight){"per_layer_model_proj", "per_layer_model_projection"},
                            trunk->width, all));
    x = trunk_scale(trunk, x, 1 / sqrtf((float)trunk->width));
    x = trunk_norm(trunk, x, "per_layer_proj_norm.weight", "per_layer_projection_norm.weight", g->own_width);
    return trunk_scale(trunk, op_add(b, x, trunk_scale(trunk, looked_up, sqrtf((float)g->own_width))),
                       (float)M_SQRT1_2);
}

static ValueId attend(const Gemma *g, uint32_t layer, ValueId x) {
    Loader *loader = g->trunk.loader;
    Attention a = g->windows.sliding[layer] ? g->sliding : g->full;
    a.borrows = layer >= g->first_borrower;
    if ((loader->gguf || loader->checkpoint->is_onnx) && !a.op.window)
        a.values_are_keys = !matrix_outputs(loader, (Weight){"attn_v", "self_attn.v_proj"});
    x = attention_block(&g->trunk, &a, trunk_mixer_norm(&g->trunk, x));
    return norm(g, x, "post_attention_norm.weight", "post_attention_layernorm.weight");
}

static ValueId transform(const Gemma *g, uint32_t layer, ValueId x) {
    const Trunk *trunk = &g->trunk;
    Loader *loader = trunk->loader;
    ValueId h = norm(g, x, "ffn_norm.weight", "pre_feedforward_layernorm.weight");
    if (!g->mixture.experts) return feed_forward_block(trunk, (uint32_t)g->inner[layer], h);

    Mixture m = g->mixture;
    m.route.scales =
        load_vector(loader, (Weight){"ffn_down_exps.scale", "router.per_expert_scale"}, m.experts, 1);
    ValueId routed = norm(g, x, "pre_ffw_norm_2.weight", "pre_feedforward_layernorm_2.weight");
    x = trunk_scale(trunk, norm(g, x, "ffn_gate_inp.scale", "router.scale"), 1 / sqrtf((float)trunk->width));
    ValueId scores = mixture_scores(trunk, &m, x);
    h = feed_forward_block(trunk, (uint32_t)g->inner[layer], h);
    h = norm(g, h, "post_ffw_norm_1.weight", "post_feedforward_layernorm_1.weight");
    routed = norm(g, mixture_experts(trunk, &m, scores, routed), "post_ffw_norm_2.weight",
                  "post_feedforward_layernorm_2.weight");
    return op_add(&loader->builder, h, routed);
}

static ValueId add_own_embedding(const Gemma *g, uint32_t layer, ValueId x, ValueId all) {
    Loader *loader = g->trunk.loader;
    Builder *b = &loader->builder;
    uint32_t width = g->trunk.width, own = g->own_width;
    ValueId h =
        project(loader, x, load_linear(loader, (Weight){"inp_gate", "per_layer_input_gate"}, width, own));
    h = op_gate(b, op_slice(b, all, layer * own, own), h, ACTIVATION_GELU_TANH);
    h = project(loader, h, load_linear(loader, (Weight){"proj", "per_layer_projection"}, own, width));
    return op_add(b, x, norm(g, h, "post_norm.weight", "post_per_layer_input_norm.weight"));
}

static float load_factor(Loader *loader, const char *gguf) {
    const float *factor = load_vector(loader, (Weight){gguf, "layer_scalar"}, 1, 1);
    return factor ? *factor : 1;
}

/* DiffusionGemma has one factor for the prompt and another for the canvas. */
static ValueId scale_output(const Gemma *g, ValueId x) {
    Loader *loader = g->trunk.loader;
    Builder *b = &loader->builder;
    float factor = load_factor(loader, "layer_output_scale.weight");
    if (!g->in_canvas) return op_scale(b, x, (ScaleOp){factor});
    const char *prefix = loader->hf_prefix;
    loader->hf_prefix = "model.encoder.language_model.";
    float for_prompt = load_factor(loader, "enc_layer_output_scale.weight");
    loader->hf_prefix = prefix;
    ScaleOp choice = {factor - for_prompt, .bias = constant_vector(loader, for_prompt, 1)};
    return op_gate(b, x, op_scale(b, g->in_canvas, choice), ACTIVATION_NONE);
}

static ValueId run_layer(const Gemma *g, uint32_t layer, ValueId x, ValueId own) {
    Loader *loader = g->trunk.loader;
    Builder *b = &loader->builder;
    x = op_add(b, x, attend(g, layer, x));
    x = op_add(b, x,
               norm(g, transform(g, layer, x), "post_ffw_norm.weight", "post_feedforward_layernorm.weight"));
    if (own) x = add_own_embedding(g, layer, x, own);
    return scale_output(g, x);
}

static Gemma read_assistant(Loader *loader, const Gemma *served) {
    static const Family family = {"gemma4-assistant"};
    const Json *settings = loader->checkpoint->settings;
    loader->family = &family;
    loader->config = settings;
    uint32_t width = setting_size(loader, (Key){"embedding_length_out", "backbone_hidden_size"}, REQUIRED);
    if (width != served->trunk.width)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "it is for a model of width %u, and this one's is %u",
                     width, served->trunk.width);
    if (!loader->gguf) loader->config = json_get(settings, "text_config");
    loader->hf_prefix = "model.";
    Gemma g = read_settings(loader, &(Model){0}, true);
    g.sliding.op.window = served->sliding.op.window;
    g.trunk.logit_cap = 0;
    return g;
}

/* It scores every token, and leaves unread the clusters by which its makers' code narrows them down. */
static void build_assistant(const Gemma *served, Model *model) {
    Loader *outer = served->trunk.loader, loader = drafter_enter(outer);
    Builder *b = &loader.builder;
    Gemma g = read_assistant(&loader, served);
    uint32_t width = served->trunk.width;
    loader.head =
        load_linear(&loader, (Weight){"token_embd", "embed_tokens"}, g.trunk.width, model->vocabulary);
    loader.hf_prefix = "";
    Linear into =
        load_linear(&loader, (Weight){"nextn.pre_projection", "pre_projection"}, 2 * width, g.trunk.width);
    Linear out_of =
        load_linear(&loader, (Weight){"nextn.post_projection", "post_projection"}, g.trunk.width, width);
    loader.hf_prefix = "model.";

    b->drafts = true;
    ValueId hidden = op_input(b, width);
    ValueId x = trunk_scale(&g.trunk, op_embed(b, served->trunk.embedding.matrix), sqrtf((float)width));
    x = project(&loader, op_join(b, x, hidden, 1), into);
    for (uint32_t layer = 0; layer < g.trunk.layers && loader_enter_layer(&loader, layer); layer++)
        x = run_layer(&g, layer, x, 0);
    loader_leave_layers(&loader);
    x = norm(&g, op_select(b, x), "output_norm.weight", "norm.weight");
    model->drafter = (Drafter){DRAFTER_ASSISTANT, .hidden = builder_tap(b, project(&loader, x, out_of)),
                               .most = MOST_CHAINED};
    drafter_outputs(&g.trunk, x, drafter_shared_head(&loader), CHAIN_CANDIDATES, &model->drafter);
    drafter_leave(&loader, outer);
}

static void build(Loader *loader, Model *model) {
    Gemma g = read_settings(loader, model, false);
    ValueId x = trunk_scale(&g.trunk, trunk_embed(&g.trunk, model), sqrtf((float)g.trunk.width));
    ValueId own = g.own_width ? embed_for_layers(&g, x, model->vocabulary) : 0;
    for (uint32_t layer = 0; layer < g.trunk.layers && loader_enter_layer(loader, layer); layer++)
        x = run_layer(&g, layer, x, own);
    trunk_head(&g.trunk, x, model);
    if (!loader->builder.failed && loader->drafter && drafter_kind(loader->drafter) == DRAFTER_ASSISTANT)
        build_assistant(&g, model);
}

/* A canvas's rows take in what the last step made of them, and are normalised. */
static ValueId condition(Gemma *g, ValueId x) {
    static const Spelling own[] = {{"mlp", "self_conditioning"},
                                   {"ffn_gate", "self_cond_gate"},
                                   {"ffn_up", "self_cond_up"},
                                   {"ffn_down", "self_cond_down"},
                                   {0}};
    Loader *loader = g->trunk.loader;
    Builder *b = &loader->builder;
    uint32_t width = g->trunk.width;
    ValueId canvas = op_canvas(b, width);
    g->in_canvas = op_slice(b, canvas, 0, 1);
    ValueId hint = norm(g, op_slice(b, canvas, 1, width), "self_cond_pre_norm.weight",
                        "self_conditioning.pre_norm.weight");
    loader->spellings = own;
    hint = feed_forward_block(&g->trunk, g->inner ? (uint32_t)g->inner[0] : 1, hint);
    loader->spellings = spellings;
    ValueId conditioned = op_norm(b, op_add(b, x, hint), (NormOp){width, g->trunk.epsilon});
    ValueId outside = op_scale(b, g->in_canvas, (ScaleOp){-1, .bias = constant_vector(loader, 1, 1)});
    x = op_gate(b, x, outside, ACTIVATION_NONE);
    return op_add(b, x, op_gate(b, conditioned, g->in_canvas, ACTIVATION_NONE));
}

static void build_diffusion(Loader *loader, Model *model) {
    enum { LONGEST_CANVAS = 1024 };
    Gemma g = read_settings(loader, model, false);
    if (g.trunk.logit_cap == 0) g.trunk.logit_cap = 30;

    const Json *stated =
        json_get(loader->checkpoint->settings, loader->gguf ? "diffusion.canvas_length" : "canvas_length");
    int64_t canvas = json_int(stated, 256);
    if (canvas < 1 || canvas > LONGEST_CANVAS || g.own_width || g.first_borrower != g.trunk.layers)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED,
                     "its canvas_length or its shared layers are beyond Weir");
    export_refuse(loader, "a diffusion model");
    float factor = sqrtf((float)g.trunk.width);
    ValueId x = condition(&g, trunk_scale(&g.trunk, trunk_embed(&g.trunk, model), factor));
    for (uint32_t layer = 0; layer < g.trunk.layers && loader_enter_layer(loader, layer); layer++)
        x = run_layer(&g, layer, x, 0);
    trunk_head(&g.trunk, x, model);
    model->diffusion = (Diffusion){DIFFUSION_UNIFORM, (uint32_t)canvas, g.trunk.embedding.matrix, factor};
}

const Family diffusion_gemma_family = {
    "diffusion-gemma", {"diffusion_gemma"}, build_diffusion, {.temperature = 1, .top_p = 1}, spellings};
const Family diffusion_gemma_respelled_family = {
    "diffusion_gemma", {NULL}, build_diffusion, {.temperature = 1, .top_p = 1}, spellings};
const Family gemma4_family = {"gemma4",
                              {"gemma4_text", "gemma4_unified_text"},
                              build,
                              {.temperature = 1, .top_p = 0.95f, .top_k = 64},
                              spellings};
