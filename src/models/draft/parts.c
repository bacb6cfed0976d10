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
    if (has_tensor(c, "mtp.0.main_norm.")) return DRAFTER_DSPARK;
    if (!has_tensor(c, "enc.output_norm.") && !has_tensor(c, "hidden_norm.")) return DRAFTER_NONE;
    return has_tensor(c, "selector")    ? DRAFTER_DFLASH2
           : has_tensor(c, "markov_w1") ? DRAFTER_DSPARK
                                        : DRAFTER_DFLASH;
}

bool drafter_has_streams(const Checkpoint *c) {
    return drafter_kind(c) == DRAFTER_DSPARK && has_tensor(c, ".hc_attn_fn");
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
    uint32_t all = model->width * model->streams;
    ValueId found = 0;
    for (uint32_t i = 0; i < p->op_count; i++) {
        const Op *op = &p->ops[i];
        if (op->layer != layer || op->kind != (layer == model->layers ? OP_SELECT : OP_NORM) ||
            value_width(p, op->in[0]) != all)
            continue;
        /* Balanced streams are normalised as one, and only after any Engram has added to them. */
        if (op->kind == OP_SELECT || op->norm.group == all) return op->in[0];
        if (!found) found = op->in[0];
    }
    if (!found)
        builder_fail(&loader->builder, ERROR_BAD_MODEL,
                     "it reads the input of layer %u, and the model has %u layers", layer, model->layers);
    return found;
}

ValueId means_entering(Loader *loader, const Model *model, const Json *layers, int64_t shift) {
    Builder *b = &loader->builder;
    if (json_length(layers) == 0) builder_fail(b, ERROR_BAD_MODEL, "it names none of the model's layers");
    ValueId means = 0;
    for (size_t i = 0; i < json_length(layers); i++) {
        int64_t layer = MIN(MAX(json_int(json_at(layers, i), MAX_SETTING), -shift), MAX_SETTING) + shift;
        ValueId mean = streams_mean(b, model->streams, stream_entering(loader, model, (uint32_t)layer));
        means = i ? op_join(b, means, mean, 1) : mean;
    }
    return means;
}

void drafter_check_all_read(Loader *loader) {
    static const char *const needless[] = {"conf_proj", "confidence_head", "t2d", "d2t", "rotary_emb", "_vl"};
    for (size_t i = 0; i < COUNT_OF(needless); i++) loader_pass_over(loader, needless[i]);
    for (size_t i = 0; i < loader->checkpoint->tensor_count; i++)
        if (!loader->used[i])
            builder_fail(&loader->builder, ERROR_UNSUPPORTED, "Weir has no use for its tensor %.*s",
                         STR_ARG(loader->checkpoint->tensors[i].name));
}

int32_t drafter_mask(Loader *loader, const Model *model, const Json *token) {
    int64_t id = json_int(token, -1);
    if (id < 0 || id >= model->vocabulary)
        builder_fail(&loader->builder, ERROR_BAD_MODEL,
                     "its mask token is missing, or is none of the model's %u tokens", model->vocabulary);
    return (int32_t)id;
}
