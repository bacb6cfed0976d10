/* Multi-token prediction: one more layer, whose input is a token and the model's hidden state before it. So
 * the entry at a cache index depends on no later token, and the first index has none. */
#include "base/size.h"
#include "models/draft/parts.h"

/* The block is the layer after the last, unless a folder has it apart. Its extras then lie beside its layer.
 */
static void name_extras(Loader *loader, uint32_t layers) {
    static const char *const prefixes[] = {"mtp.", "model.mtp."};
    loader->layer = layers;
    loader->in_layer = true;
    for (size_t i = 0; i < COUNT_OF(prefixes) * loader->checkpoint->tensor_count && !loader->gguf; i++) {
        const char *prefix = prefixes[i % COUNT_OF(prefixes)];
        if (!str_starts(loader->checkpoint->tensors[i / COUNT_OF(prefixes)].name, str_from(prefix))) continue;
        loader->hf_prefix = prefix;
        loader->layer = 0;
        loader->in_layer = false;
    }
}

/* The same matrix for each stream. */
static ValueId project_streams(Loader *loader, ValueId x, Linear linear, uint32_t streams) {
    Matrix each = linear.matrix;
    each.outputs *= streams;
    each.stride = 0;
    return op_project_parts(&loader->builder, x, each, streams);
}

/* Each stream takes the embedding beside its own hidden state. A folder has the matrix in halves. */
static ValueId join_streams(const Trunk *trunk, const Streams *streams, ValueId embedding, ValueId hidden) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t width = trunk->width, count = streams->count;
    hidden = streams_norm(trunk, streams, hidden, "nextn.hnorm.weight", "pre_fc_norm_hidden.weight");
    if (loader->gguf)
        return project_streams(loader, op_join(b, streams_start(trunk, streams, embedding), hidden, count),
                               load_linear(loader, (Weight){"nextn.eh_proj"}, 2 * width, width), count);
    embedding = project(loader, embedding, load_linear(loader, (Weight){NULL, "fc_embedding"}, width, width));
    hidden = project_streams(loader, hidden, load_linear(loader, (Weight){NULL, "fc_hidden"}, width, width),
                             count);
    return op_add(b, streams_start(trunk, streams, embedding), hidden);
}

static ValueId block_input(const Trunk *trunk, MtpLayer layer, ValueId embedding, ValueId hidden) {
    Loader *loader = trunk->loader;
    name_extras(loader, trunk->layers);
    ValueId x = trunk_norm(trunk, embedding, "nextn.enorm.weight",
                           "enorm.weight|pre_fc_norm_embedding.weight", trunk->width);
    if (layer.streams) {
        x = join_streams(trunk, layer.streams, x, hidden);
    } else {
        hidden = trunk_norm(trunk, hidden, "nextn.hnorm.weight", "hnorm.weight|pre_fc_norm_hidden.weight",
                            trunk->width);
        Linear joining =
            load_linear(loader, (Weight){"nextn.eh_proj", "eh_proj|fc"}, 2 * trunk->width, trunk->width);
        x = project(loader, op_join(&loader->builder, x, hidden, 1), joining);
    }
    loader->in_layer = true;
    return x;
}

static Branch branch(const Trunk *trunk, MtpLayer layer, ValueId x, Half half) {
    if (layer.streams) return streams_branch(trunk, layer.streams, x, half);
    return (Branch){(half == HALF_MIXER ? trunk_mixer_norm : trunk_network_norm)(trunk, x), x};
}

static ValueId join(const Trunk *trunk, MtpLayer layer, Branch in, ValueId output) {
    return layer.streams ? streams_join(trunk, layer.streams, in, output)
                         : op_add(&trunk->loader->builder, in.streams, output);
}

static ValueId run_layer(const Trunk *trunk, MtpLayer layer, ValueId x) {
    (layer.latent ? &layer.latent->op : &layer.attention->op)->skips_first = true;
    Branch in = branch(trunk, layer, x, HALF_MIXER);
    x = join(trunk, layer, in,
             layer.latent ? latent_attention_block(trunk, layer.latent, in.input)
                          : attention_block(trunk, layer.attention, in.input));
    in = branch(trunk, layer, x, HALF_NETWORK);
    return join(trunk, layer, in, networks_block(trunk, layer.networks, in.input));
}

/* Each row's `x` of one token earlier. */
static ValueId delayed(Builder *b, ValueId x, uint32_t width) {
    float *taps = builder_alloc(b, 2 * (size_t)width, sizeof *taps);
    for (size_t i = 0; taps && i < width; i++) taps[2 * i] = 1;
    return op_conv(b, x, (ConvOp){.taps = 2, .weight = taps, .activation = ACTIVATION_NONE});
}

static Linear own_or_shared(Loader *loader, const char *name, Linear shared) {
    Weight own = {name};
    return loader->gguf && matrix_outputs(loader, own)
               ? load_linear(loader, own, shared.matrix.inputs, matrix_outputs(loader, own))
               : shared;
}

/* Streams go on to the next token as they are, and a lone one normalised. */
static ValueId block_output(const Trunk *trunk, MtpLayer layer, ValueId x, NormOp last_norm,
                            Drafter *drafter) {
    Builder *b = &trunk->loader->builder;
    Weight own = {"nextn.shared_head_norm.weight", "shared_head.norm.weight|norm.weight"};
    name_extras(trunk->loader, trunk->layers);
    if (!layer.streams)
        x = has_vector(trunk->loader, own) ? trunk_norm(trunk, x, own.gguf, own.hf, trunk->width)
                                           : op_norm(b, x, last_norm);
    drafter->hidden = builder_tap(b, x);
    return layer.streams ? streams_gated_blend(trunk, layer.streams, x, "nextn.hc_head") : x;
}

void mtp_build(const Trunk *model_trunk, MtpLayer layer, Model *model) {
    Loader *outer = model_trunk->loader;
    model->may_recur = true;
    if (outer->builder.failed || !outer->drafter || drafter_kind(outer->drafter) != DRAFTER_MTP) return;
    Linear head = drafter_shared_head(outer);
    Loader loader = drafter_enter(outer);
    Builder *b = &loader.builder;
    Trunk trunk = *model_trunk;
    Drafter *drafter = &model->drafter;
    uint32_t width = trunk.width * model->streams;
    trunk.loader = &loader;
    *drafter = (Drafter){DRAFTER_MTP, .most = MOST_CHAINED};

    NormOp last_norm = value_producer(&b->program, model->hidden)->norm;
    ValueId hidden = stream_entering(&loader, model, model->layers), x = stream_entering(&loader, model, 0);
    if (layer.streams) {
        drafter->source = builder_tap(b, op_select(b, hidden));
        x = op_slice(b, x, 0, trunk.width);
    } else {
        hidden = op_norm(b, hidden, last_norm);
    }
    x = branch(&trunk, layer, block_input(&trunk, layer, x, delayed(b, hidden, width)), HALF_MIXER).input;
    if (layer.latent)
        latent_attention_remember(&trunk, layer.latent, x);
    else
        attention_remember(&trunk, layer.attention, x);

    b->drafts = true;
    hidden = op_input(b, width);
    x = rotation_undo(&loader, op_embed(b, trunk.embedding.matrix), trunk.embedding.rotated);
    x = op_select(b, run_layer(&trunk, layer, block_input(&trunk, layer, x, hidden)));
    x = block_output(&trunk, layer, x, last_norm, drafter);
    if (!outer->short_head) head = own_or_shared(&loader, "nextn.shared_head_head", head);
    drafter_outputs(&trunk, x, head, CHAIN_CANDIDATES, drafter);
    drafter_leave(&loader, outer);
}
