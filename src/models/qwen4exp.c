/* Qwen3.8-Flash-Next: Qwen3.5's layers over gated streams, with sparse attention and a table of n-grams. */
#include "models/blocks/sparse.h"
#include "models/draft/parts.h"

/* GGUF has one for each layer, which is 0 for those that do not attend. */
static uint32_t read_ratio(const Trunk *trunk, const int32_t *recurrent) {
    Loader *loader = trunk->loader;
    Key key = {loader->gguf ? "attention.compress_ratios" : NULL, "indexer_compress_ratio"};
    uint32_t ratio = setting_size(loader, key, REQUIRED);
    int32_t *ratios = builder_alloc(&loader->builder, trunk->layers, sizeof *ratios);
    for (uint32_t i = 0; ratios && i < trunk->layers; i++) ratios[i] = recurrent[i] ? 0 : (int32_t)ratio;
    export_list(loader, "attention.compress_ratios", ratios, trunk->layers);
    return ratio;
}

static Activation read_output_gate(Loader *loader) {
    Key key = {NULL, "output_gate_type"};
    setting_must_be(loader, key, "sigmoid|silu");
    if (loader->gguf || str_is(json_str(setting(loader, key)), "sigmoid")) return ACTIVATION_SIGMOID;
    export_refuse(loader, "an output gate that is not a sigmoid");
    return ACTIVATION_SILU;
}

static void build(Loader *loader, Model *model) {
    Builder *b = &loader->builder;
    Trunk trunk = trunk_read(loader, model, (TrunkStyle){.norm_form = HF_MINUS_ONE});
    const int32_t *recurrent = delta_layers_read(&trunk);
    Streams streams = streams_read(&trunk, model, true);
    NgramTable ngrams = ngrams_read(&trunk);
    Attention attention = attention_read(&trunk, (AttentionStyle){.rope = {.share = 1, .three_axes = true},
                                                                  .head_width = 256,
                                                                  .qk_norm = QK_NORM_HEADS,
                                                                  .gate = GATE_AFTER_EACH_QUERY});
    Indexer indexer = indexer_read(&trunk, read_ratio(&trunk, recurrent), attention.rope);
    DeltaNet net = delta_net_read(&trunk, false);
    net.gate = read_output_gate(loader);
    MixtureStyle style = {
        .rescale = true, .rescale_source = RESCALE_UNLESS_FOLDER_SAYS, .gated_shared = true};
    Networks networks = {.mixture = mixture_read(&trunk, style)};

    ValueId x = streams_start(&trunk, &streams, trunk_embed(&trunk, model));
    for (uint32_t layer = 0; layer < trunk.layers && loader_enter_layer(loader, layer); layer++) {
        if (ngrams.used[layer]) x = op_add(b, x, ngrams_block(&trunk, &ngrams, &streams, x));
        Branch in = streams_branch(&trunk, &streams, x, HALF_MIXER);
        if (!recurrent[layer]) attention.choice = mean_indexer_block(&trunk, &indexer, in.input);
        x = streams_join(&trunk, &streams, in,
                         recurrent[layer] ? delta_net_block(&trunk, &net, in.input)
                                          : attention_block(&trunk, &attention, in.input));
        in = streams_branch(&trunk, &streams, x, HALF_NETWORK);
        x = streams_join(&trunk, &streams, in, networks_block(&trunk, &networks, in.input));
    }
    loader_leave_layers(loader);
    trunk_outputs(&trunk, streams_gated_blend(&trunk, &streams, op_select(b, x), "output_hc"), model);
    attention.op.window = indexer.picks * indexer.ratio;
    mtp_build(&trunk, (MtpLayer){&attention, .networks = &networks, &streams}, model);
}

const Family qwen4exp_family = {
    "qwen4exp", {"qwen4_exp", "qwen4_exp_text"}, build, {.temperature = 1, .top_p = 0.95f, .top_k = 20}};
