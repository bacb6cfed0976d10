#include "models/draft/parts.h"

#include "base/size.h"

/* A vocabulary is in the order that its merges were learnt, so the first tokens are the commonest. */
enum { SHORT_HEAD_ROWS = 98304 };

static bool has_tensor(const Checkpoint *checkpoint, const char *part) {
    for (size_t i = 0; i < checkpoint->tensor_count; i++)
        if (strstr(checkpoint->tensors[i].name.data, part)) return true;
    return false;
}

DrafterKind drafter_kind(const Checkpoint *c) {
    if (has_tensor(c, ".eh_proj.") || has_tensor(c, "mtp.fc.") || has_tensor(c, "mtp.fc_hidden."))
        return DRAFTER_MTP;
    if (has_tensor(c, "nextn.pre_projection.") || checkpoint_find(c, "pre_projection.weight"))
        return DRAFTER_ASSISTANT;
    if (!has_tensor(c, "enc.output_norm.") && !has_tensor(c, "hidden_norm.")) return DRAFTER_NONE;
    return has_tensor(c, "selector")    ? DRAFTER_DFLASH2
           : has_tensor(c, "markov_w1") ? DRAFTER_DSPARK
                                        : DRAFTER_DFLASH;
}

bool drafter_stands_alone(const Checkpoint *c) {
    for (size_t i = 0; i < c->tensor_count; i++) {
        Str name = c->tensors[i].name;
        if (str_starts(name, STR("blk.0.")) || (strstr(name.data, "layers.0.") && !strstr(name.data, "mtp.")))
            return false;
    }
    return true;
}

const char *drafter_name(DrafterKind kind) {
    static const char *const names[] = {"none", "mtp", "dflash", "dflash2", "dspark", "mtp"};
    return names[kind];
}

void drafter_leave(Loader *drafter, Loader *model) {
    if (drafter->builder.failed && !model->builder.failed)
        error_add_context(drafter->builder.error, "its drafter %s",
                          model->drafter == model->checkpoint ? "block" : model->drafter->path);
    model->builder = drafter->builder;
}

Linear drafter_shared_head(Loader *model) {
    uint32_t rows = model->head.matrix.outputs;
    return model->short_head ? linear_rows(model, model->head, 0, MIN(SHORT_HEAD_ROWS, (rows + 1) / 2))
                             : model->head;
}

void drafter_outputs(const Trunk *trunk, ValueId x, Linear head, uint32_t candidates, Drafter *drafter) {
    Builder *b = &trunk->loader->builder;
    drafter->logits = builder_tap(b, trunk_logits(trunk, x, head));
    drafter->candidates = builder_tap(b, op_top(b, drafter->logits, MIN(candidates, head.matrix.outputs)));
}

ValueId stream_entering(Loader *loader, const Model *model, uint32_t layer) {
    const Program *p = &loader->builder.program;
    for (uint32_t i = 0; i < p->op_count; i++) {
        const Op *op = &p->ops[i];
        if (op->layer == layer && op->kind == (layer == model->layers ? OP_SELECT : OP_NORM) &&
            value_width(p, op->in[0]) == model->width * model->streams)
            return op->in[0];
    }
    builder_fail(&loader->builder, ERROR_BAD_MODEL,
                 "it reads the input of layer %u, and the model has %u layers", layer, model->layers);
    return 0;
}

ValueId mean_entering(Loader *loader, const Model *model, uint32_t layer) {
    return streams_mean(&loader->builder, model->streams, stream_entering(loader, model, layer));
}
