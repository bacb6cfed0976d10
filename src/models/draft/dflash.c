/* DFlash: a few Qwen3 layers that fill in a block of masks at once. What they know of earlier tokens is
 * projected from the model's residual stream. DFlash2 adds convolutions along the block, and both it and
 * DSpark score each candidate against the token before it. */
#include "base/size.h"
#include "models/draft/parts.h"

enum { USUAL_CANDIDATES = 16 };

#define HF(key) "dflash_config." key "|" key

static const Family dflash_family = {"dflash"};

typedef struct Dflash {
    Trunk trunk;
    Attention *layers;
    uint32_t inner;
    uint32_t taps, groups; /* of the convolutions, or 0 */
} Dflash;

/* Folders in the `speculators` layout nest the layers' settings, and count the model's layers as GGUF does.
 */
static const Json *outer_setting(const Loader *loader, Key key) {
    Loader outer = *loader;
    outer.config = loader->checkpoint->settings;
    return setting(&outer, key);
}

static void read_names(Loader *loader) {
    const Json *settings = loader->checkpoint->settings,
               *nested = json_get(settings, "transformer_layer_config");
    loader->family = &dflash_family;
    loader->config = nested ? nested : settings;
    loader->spellings = NULL;
    loader->yarn_factor = 0;
    loader->hf_prefix = checkpoint_find(loader->checkpoint, "model.fc.weight") ? "model." : "";
    loader->hf_layers = "layers";
}

static void read_layers(Dflash *d) {
    Loader *loader = d->trunk.loader;
    bool adjacent = !json_bool(outer_setting(loader, (Key){NULL, "rope_is_neox_style"}), true);
    Attention attention = attention_read(
        &d->trunk, (AttentionStyle){.rope.pairing = adjacent ? PAIRING_ADJACENT : PAIRING_HALVES,
                                    .qk_norm = QK_NORM_HEADS});
    bool slides = json_int(setting(loader, (Key){"attention.sliding_window", "sliding_window"}), 0) > 0 &&
                  json_bool(setting(loader, (Key){NULL, "use_sliding_window"}), true) &&
                  setting(loader, (Key){"attention.sliding_window_pattern", "layer_types"});
    Windows windows = slides ? windows_read(&d->trunk, 0) : (Windows){0};
    attention.op.sees_ahead = true;
    d->inner = feed_forward_read(&d->trunk);
    d->layers = builder_alloc(&loader->builder, d->trunk.layers, sizeof *d->layers);
    for (uint32_t i = 0; d->layers && i < d->trunk.layers; i++) {
        d->layers[i] = attention;
        if (windows.sliding && windows.sliding[i]) d->layers[i].op.window = windows.size;
    }
}

static void read_convolutions(Dflash *d) {
    Loader *loader = d->trunk.loader;
    uint32_t size = setting_size(loader, (Key){"conv_group_size", HF("conv_group_size")}, 16);
    d->taps = setting_size(loader, (Key){"conv_kernel_size", HF("conv_kernel_size")}, 2);
    d->groups = MAX(d->trunk.width / size, 1);
}

static ValueId context_of(const Dflash *d, const Model *model) {
    Loader *loader = d->trunk.loader;
    const Json *list = outer_setting(loader, (Key){"target_layers", "aux_hidden_state_layer_ids"});
    int64_t shift = list ? 0 : 1;
    if (!list) list = outer_setting(loader, (Key){NULL, HF("target_layer_ids")});
    ValueId features = means_entering(loader, model, list, shift);
    uint32_t width = d->trunk.width;
    Linear fc =
        load_linear(loader, (Weight){"fc", "fc"}, size_product(loader, json_length(list), width), width);
    return trunk_norm(&d->trunk, project(loader, features, fc), "enc.output_norm.weight",
                      "hidden_norm.weight", width);
}

static bool name_layer(Loader *loader, uint32_t layer) {
    loader->in_layer = true;
    loader->layer = layer;
    return !loader->builder.failed;
}

/* The two convolutions around a branch both take their changing taps from its input. */
typedef struct Convolutions {
    ValueId changes[2];
    const float *weights;
} Convolutions;

static Convolutions load_convolutions(const Dflash *d, bool attends, ValueId x) {
    static const Weight names[2][2] = {
        {{"ffn_conv_base", "mlp_conv.base_kernel"}, {"ffn_conv_proj", "mlp_conv.kernel_projection"}},
        {{"attn_conv_base", "attention_conv.base_kernel"},
         {"attn_conv_proj", "attention_conv.kernel_projection"}}};
    Loader *loader = d->trunk.loader;
    Convolutions c = {.weights = load_stacked_vectors(loader, names[attends][0], d->trunk.width, d->taps, 2)};
    uint32_t each = size_product(loader, d->taps, d->groups);
    Linear both = load_linear(loader, names[attends][1], d->trunk.width, 2 * each);
    for (uint32_t side = 0; side < 2; side++)
        c.changes[side] = project(loader, x, linear_rows(loader, both, side * each, each));
    return c;
}

static ValueId convolve(const Dflash *d, const Convolutions *c, size_t side, ValueId x) {
    if (!c->weights) return x;
    BlendOp blend = {d->taps, c->weights + side * d->taps * d->trunk.width};
    return op_blend(&d->trunk.loader->builder, x, c->changes[side], blend);
}

/* The network's, without `attention`. */
static ValueId add_branch(const Dflash *d, const Attention *attention, ValueId x) {
    const Trunk *trunk = &d->trunk;
    ValueId h = attention ? trunk_mixer_norm(trunk, x) : trunk_network_norm(trunk, x);
    Convolutions c = d->taps ? load_convolutions(d, attention != NULL, h) : (Convolutions){{0}};
    h = convolve(d, &c, 0, h);
    h = attention ? attention_block(trunk, attention, h) : feed_forward_block(trunk, d->inner, h);
    return op_add(&trunk->loader->builder, x, convolve(d, &c, 1, h));
}

/* GGUF gives each row's token, and a folder how far that is from the row's number. */
static const int32_t *read_short_vocabulary(Loader *loader, uint32_t rows, uint32_t vocabulary) {
    Builder *b = &loader->builder;
    const int64_t *stored = load_integers(loader, (Weight){"d2t", "d2t"}, rows);
    int32_t *tokens = builder_alloc(b, rows, sizeof *tokens);
    if (!stored || !tokens || loader->outline) return tokens;
    bool sound = true;
    for (uint32_t i = 0; sound && i < rows; i++) {
        uint64_t token = (uint64_t)stored[i] + (loader->gguf ? 0 : i);
        sound = token < vocabulary;
        tokens[i] = (int32_t)token;
    }
    if (!sound) builder_fail(b, ERROR_BAD_MODEL, "its d2t is not %u of the model's tokens", rows);
    return tokens;
}

static Linear load_head(Loader *loader, const Model *model, Linear shared, Drafter *drafter) {
    Weight own = {"output", "lm_head", ROLE_HEAD};
    uint32_t rows = matrix_outputs(loader, own);
    if (rows && rows != model->vocabulary)
        drafter->tokens = read_short_vocabulary(loader, rows, model->vocabulary);
    return rows ? load_linear(loader, own, model->width, rows) : shared;
}

/* Some folders leave out ".weight". */
static Matrix load_codebook(Loader *loader, Weight weight, uint32_t rank, uint32_t rows) {
    return load_stack(loader, weight, matrix_outputs(loader, weight) ? ".weight" : "", rank, rows, 1);
}

/* Returns how many candidates are scored. */
static uint32_t load_pairs(const Dflash *d, const Model *model, ValueId x, uint32_t head_rows,
                           Drafter *drafter) {
    Loader *loader = d->trunk.loader;
    PairScores *pairs = &drafter->pairs;
    if (drafter->kind == DRAFTER_DSPARK) {
        Weight before = {"markov_w1", "markov_head.markov_w1"},
               after = {"markov_w2", "markov_head.markov_w2"};
        const Tensor *first = claim_tensor(loader, before, ".weight");
        uint32_t rank = first ? (uint32_t)MIN(first->dims[0], MOST_PAIR_RANK) : 1;
        setting_must_be(loader, (Key){NULL, "markov_head_type"}, "vanilla");
        pairs->before = load_codebook(loader, before, rank, model->vocabulary);
        pairs->after = load_codebook(loader, after, rank, drafter->tokens ? head_rows : model->vocabulary);
        return DSPARK_CANDIDATES;
    }
    if (drafter->kind != DRAFTER_DFLASH2) return USUAL_CANDIDATES;
    Weight hidden = {"selector_hidden", "candidate_selector.hidden_projection"};
    uint32_t rank = MIN(MAX(matrix_outputs(loader, hidden), 1), MOST_PAIR_RANK);
    drafter->hidden =
        builder_tap(&loader->builder, project(loader, x, load_linear(loader, hidden, model->width, rank)));
    *pairs = (PairScores){
        load_codebook(loader, (Weight){"selector_predecessor", "candidate_selector.predecessor_codebook"},
                      rank, model->vocabulary),
        load_codebook(loader, (Weight){"selector_successor", "candidate_selector.successor_codebook"}, rank,
                      model->vocabulary),
        .after_by_token = true};
    return MIN(setting_size(loader, (Key){"selector_top_k", HF("selector_top_k")}, USUAL_CANDIDATES),
               MAX_PICKS);
}

static void read_block(Loader *loader, const Model *model, Drafter *drafter) {
    const Json *settings = loader->checkpoint->settings;
    const Json *mask = loader->gguf ? json_get(settings, "tokenizer.ggml.mask_token_id")
                                    : outer_setting(loader, (Key){NULL, HF("mask_token_id")});

    int64_t size = json_int(outer_setting(loader, (Key){"block_size", HF("block_size")}), MOST_BLOCK);
    bool nested = loader->config != settings || json_get(settings, "aux_hidden_state_layer_ids");
    drafter->mask = drafter_mask(loader, model, mask);
    drafter->from_anchor =
        drafter->kind == DRAFTER_DSPARK &&
        json_bool(outer_setting(loader, (Key){"sample_from_anchor", "sample_from_anchor"}), !nested);
    drafter->most = (uint32_t)MIN(MAX(size, 2), MOST_BLOCK) - !drafter->from_anchor;
}

static ValueId embed(const Dflash *d, const Loader *model) {
    Loader *loader = d->trunk.loader;
    Weight own = {"token_embd", "embed_tokens"};
    Linear table = model->embedding;
    if (matrix_outputs(loader, own))
        table = load_linear(loader, own, table.matrix.inputs, table.matrix.outputs);
    ValueId x = rotation_undo(loader, op_embed(&loader->builder, table.matrix), table.rotated);
    return trunk_scale(&d->trunk, x, setting_float(loader, (Key){"embedding_scale"}, 1));
}

void dflash_build(Loader *outer, Model *model) {
    Linear shared_head = drafter_shared_head(outer);
    Loader loader = drafter_enter(outer);
    Drafter *drafter = &model->drafter;
    *drafter = (Drafter){drafter_kind(outer->drafter)};
    if (drafter_has_streams(outer->drafter))
        builder_fail(&loader.builder, ERROR_BAD_MODEL, "it is for DeepSeek V4 or V4.1, and not a %s model",
                     outer->family->architecture);
    read_names(&loader);
    Dflash d = {trunk_read(&loader, &(Model){0}, (TrunkStyle){.looks_ahead = true})};
    if (d.trunk.width != model->width)
        builder_fail(&loader.builder, ERROR_BAD_MODEL, "it is for a model of width %u, and this one's is %u",
                     d.trunk.width, model->width);
    d.trunk.logit_factor = setting_float(&loader, (Key){"logit_scale"}, 1);
    d.trunk.logit_cap =
        setting_amount(&loader, (Key){"final_logit_softcapping", HF("final_logit_softcapping")});
    read_block(&loader, model, drafter);
    read_layers(&d);
    if (drafter->kind == DRAFTER_DFLASH2) read_convolutions(&d);

    ValueId context = context_of(&d, model);
    for (uint32_t i = 0; i < d.trunk.layers && name_layer(&loader, i); i++)
        attention_remember(&d.trunk, &d.layers[i], context);

    loader.builder.drafts = true;
    loader.in_layer = false;
    ValueId x = embed(&d, outer);
    for (uint32_t i = 0; i < d.trunk.layers && name_layer(&loader, i); i++)
        x = add_branch(&d, NULL, add_branch(&d, &d.layers[i], x));
    loader.in_layer = false;
    x = trunk_norm(&d.trunk, op_select(&loader.builder, x), "output_norm.weight", "norm.weight",
                   model->width);
    Linear head = load_head(&loader, model, shared_head, drafter);
    drafter_outputs(&d.trunk, x, head, load_pairs(&d, model, x, head.matrix.outputs, drafter), drafter);
    drafter_check_all_read(&loader);
    drafter_leave(&loader, outer);
}
