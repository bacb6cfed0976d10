/* Multi-token prediction: one more layer, whose input is a token and the model's hidden state before it. So
 * the entry at a cache index depends on no later token, and the first index has none. */
#include "models/draft/parts.h"

/* GGUF has these among the layer's tensors, and a folder beside the layer. */
static void name_extras(Loader *loader, uint32_t layers) {
    loader->hf_prefix = checkpoint_find(loader->checkpoint, "model.mtp.fc.weight") ? "model.mtp." : "mtp.";
    loader->layer = loader->gguf ? layers : 0;
    loader->in_layer = loader->gguf;
}

static ValueId block_input(const Trunk *trunk, ValueId embedding, ValueId hidden) {
    Loader *loader = trunk->loader;
    name_extras(loader, trunk->layers);
    embedding =
        trunk_norm(trunk, embedding, "nextn.enorm.weight", "pre_fc_norm_embedding.weight", trunk->width);
    hidden = trunk_norm(trunk, hidden, "nextn.hnorm.weight", "pre_fc_norm_hidden.weight", trunk->width);
    Linear joining = load_linear(loader, (Weight){"nextn.eh_proj", "fc"}, 2 * trunk->width, trunk->width);
    loader->in_layer = true;
    return project(loader, op_join(&loader->builder, embedding, hidden, 1), joining);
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

void mtp_build(const Trunk *model_trunk, const Attention *shape, const Networks *networks, Model *model) {
    Loader *outer = model_trunk->loader;
    if (outer->builder.failed || !outer->drafter || drafter_kind(outer->drafter) != DRAFTER_MTP) return;
    Linear head = drafter_shared_head(outer);
    Loader loader = drafter_enter(outer);
    Builder *b = &loader.builder;
    Trunk trunk = *model_trunk;
    Attention attention = *shape;
    Drafter *drafter = &model->drafter;
    trunk.loader = &loader;
    *drafter = (Drafter){DRAFTER_MTP, .most = MOST_CHAINED};

    NormOp last_norm = value_producer(&b->program, model->hidden)->norm;
    ValueId hidden = op_norm(b, stream_entering(&loader, model, model->layers), last_norm);
    hidden = delayed(b, hidden, trunk.width);
    ValueId x = block_input(&trunk, stream_entering(&loader, model, 0), hidden);
    attention_remember(&trunk, &attention, trunk_mixer_norm(&trunk, x));

    b->drafts = true;
    attention.op.skips_first = true;
    hidden = op_input(b, trunk.width);
    x = rotation_undo(&loader, op_embed(b, trunk.embedding.matrix), trunk.embedding.rotated);
    x = block_input(&trunk, x, hidden);
    x = op_add(b, x, attention_block(&trunk, &attention, trunk_mixer_norm(&trunk, x)));
    x = op_select(b, op_add(b, x, networks_block(&trunk, networks, trunk_network_norm(&trunk, x))));

    name_extras(&loader, trunk.layers);
    Weight own_norm = {"nextn.shared_head_norm.weight", "norm.weight"};
    x = has_vector(&loader, own_norm) ? trunk_norm(&trunk, x, own_norm.gguf, own_norm.hf, trunk.width)
                                      : op_norm(b, x, last_norm);
    drafter->hidden = builder_tap(b, x);
    if (!outer->short_head) head = own_or_shared(&loader, "nextn.shared_head_head", head);
    drafter_outputs(&trunk, x, head, CHAIN_CANDIDATES, drafter);
    drafter_leave(&loader, outer);
}
