/* DeepSeek's DSpark: DFlash's way of drafting, with a few layers like the model's own that never compress. */
#include "base/size.h"
#include "models/draft/parts.h"

enum { MOST_STAGES = 8 };

/* It comes in a folder, in llama.cpp's GGUF, or in a GGUF that keeps a folder's numbering. In the two that
 * have the "mtp." prefix, what serves all the stages belongs to the first or the last. */
typedef struct Spark {
    Trunk trunk;
    SparkShape shape;
    bool numbered;
    uint32_t stages, states[MOST_STAGES];
} Spark;

static const Family as_dflash = {"dflash"}, as_dspark = {"dspark"};

static const Spelling numbered_spellings[] = {{"fc", "main_proj"},
                                              {"enc.output_norm", "main_norm"},
                                              {"output_norm", "norm"},
                                              {"output_hc_fn", "hc_head_fn"},
                                              {"output_hc_base", "hc_head_base"},
                                              {"output_hc_scale", "hc_head_scale"},
                                              {"markov_w1", "markov_head.markov_w1"},
                                              {"markov_w2", "markov_head.markov_w2"},
                                              {0}};

static bool enter_stage(const Spark *s, uint32_t stage, bool serves_all) {
    Loader *loader = s->trunk.loader;
    loader->in_layer = s->numbered || !serves_all;
    loader->layer = stage;
    return !loader->builder.failed;
}

static void read_names(Spark *s) {
    Loader *loader = s->trunk.loader;
    const Json *settings = loader->checkpoint->settings, *text = json_get(settings, "text_config");
    s->numbered = !loader->gguf || checkpoint_find(loader->checkpoint, "mtp.0.main_norm.weight");
    loader->family = s->numbered ? &as_dspark : &as_dflash;
    loader->config = text ? text : settings;
    loader->hf_prefix = "";
    loader->hf_layers = "mtp";
    if (loader->gguf && s->numbered) loader->gguf_layers = "mtp", loader->spellings = numbered_spellings;
    while (s->stages < MOST_STAGES && enter_stage(s, s->stages, false) &&
           has_vector(loader, (Weight){"attn_norm.weight", "input_layernorm.weight"}))
        s->stages++;
    if (!s->stages) builder_fail(&loader->builder, ERROR_BAD_MODEL, "it has no layers");
}

/* Only V4's has weights for the last blend. */
static void check_version(const Spark *s) {
    Loader *loader = s->trunk.loader;
    enter_stage(s, s->stages - 1, true);
    bool delayed = !has_vector(loader, (Weight){"output_hc_base.weight", "hc_head_base"});
    if (delayed != s->shape.streams.delayed)
        builder_fail(&loader->builder, ERROR_BAD_MODEL, "it is for DeepSeek %s, and the model is %s",
                     delayed ? "V4.1" : "V4", delayed ? "V4" : "V4.1");
}

static void read_mixture(Spark *s) {
    Loader *loader = s->trunk.loader;
    Mixture *m = &s->shape.mixture;
    float scale = m->route.scales ? m->route.scales[0] : 1;
    enter_stage(s, 0, false);
    m->experts = MAX(matrix_outputs(loader, (Weight){"ffn_gate_inp", "mlp.gate"}), 1);
    m->picks = setting_size(loader, (Key){"expert_used_count", "dspark_num_experts_per_tok"}, m->picks);
    m->named_layers = 0;
    m->route.embedding_bias = NULL;
    mixture_scale(&s->trunk, m, scale);
}

static void read_block(const Spark *s, const Model *model, Drafter *drafter) {
    Loader *loader = s->trunk.loader;
    const Json *mask = s->numbered ? setting(loader, (Key){"noise_token_id", "dspark_noise_token_id"})
                                   : json_get(loader->config, "tokenizer.ggml.mask_token_id");
    drafter->mask = drafter_mask(loader, model, mask);
    drafter->most = MIN(setting_size(loader, (Key){"block_size", "dspark_block_size"}, REQUIRED), MOST_BLOCK);
}

/* V4 numbers the layers whose output is read. V4.1, and llama.cpp for both, number those whose input is. */
static void remember(Spark *s, const Model *model) {
    Loader *loader = s->trunk.loader;
    uint32_t width = s->trunk.width;
    const Json *layers =
        setting(loader, (Key){s->numbered ? "target_layer_ids" : "target_layers", "dspark_target_layer_ids"});
    ValueId x = means_entering(loader, model, layers, s->numbered && !s->shape.streams.delayed);
    enter_stage(s, 0, true);
    x = project(loader, x,
                load_linear(loader, (Weight){"fc", "main_proj"},
                            size_product(loader, json_length(layers), width), width));
    x = trunk_norm(&s->trunk, x, "enc.output_norm.weight", "main_norm.weight", width);
    for (uint32_t i = 0; i < s->stages && enter_stage(s, i, false); i++)
        s->states[i] = narrow_attention_remember(&s->trunk, s->shape.attention, x);
}

static ValueId fill_block(Spark *s, ValueId x) {
    const Trunk *trunk = &s->trunk;
    Streams *streams = &s->shape.streams;
    streams->blend = 0;
    x = streams_start(trunk, streams, x);
    for (uint32_t i = 0; i < s->stages && enter_stage(s, i, false); i++) {
        Branch in = streams_branch(trunk, streams, x, HALF_MIXER);
        x = streams_join(trunk, streams, in,
                         narrow_attention_resume(trunk, s->shape.attention, s->states[i], in.input));
        in = streams_branch(trunk, streams, x, HALF_NETWORK);
        x = streams_join(trunk, streams, in, mixture_block(trunk, &s->shape.mixture, in.input));
    }
    enter_stage(s, s->stages - 1, true);
    return trunk_norm(trunk, streams_weighted_sum(trunk, streams, x), "output_norm.weight", "norm.weight",
                      trunk->width);
}

static PairScores load_pairs(Loader *loader, uint32_t vocabulary) {
    Weight before = {"markov_w1", "markov_head.embed|markov_head.markov_w1"},
           after = {"markov_w2", "markov_head.head|markov_head.markov_w2"};
    if (!loader->gguf) loader->spellings = NULL;
    const Tensor *first = claim_tensor(loader, before, ".weight");
    uint32_t rank = first ? (uint32_t)MIN(first->dims[0], MOST_PAIR_RANK) : 1;
    return (PairScores){load_linear(loader, before, rank, vocabulary).matrix,
                        load_linear(loader, after, rank, vocabulary).matrix};
}

void dspark_build(const Trunk *model_trunk, SparkShape shape, Model *model) {
    Loader *outer = model_trunk->loader;
    if (!outer->drafter || outer->builder.failed || !drafter_has_streams(outer->drafter)) return;
    Linear head = drafter_shared_head(outer);
    Loader loader = drafter_enter(outer);
    Spark s = {*model_trunk, shape};
    Drafter *drafter = &model->drafter;
    *drafter = (Drafter){DRAFTER_DSPARK, .from_anchor = true, .is_canvas = true};
    s.trunk.loader = &loader;
    read_names(&s);
    check_version(&s);
    read_block(&s, model, drafter);
    read_mixture(&s);
    remember(&s, model);

    loader.builder.drafts = true;
    ValueId x = fill_block(&s, op_embed(&loader.builder, outer->embedding.matrix));
    drafter->pairs = load_pairs(&loader, model->vocabulary);
    drafter_outputs(&s.trunk, x, head, DSPARK_CANDIDATES, drafter);
    if (loader.gguf) drafter_check_all_read(&loader);
    drafter_leave(&loader, outer);
}
