#include "checkpoint/onnx/paths.h"

#include <stdio.h>

#include "base/size.h"
#include "checkpoint/onnx/graph.h"

struct Anchors {
    const char *model_types;
    struct {
        const char *words, *before;
    } rows[6];
    const char *otherwise; /* what goes before the last module's own name, if it has no anchor */
};

static const Anchors decoder = {"", {{"layers", "model."}, {"lm_head", ""}}, "model."};
static const Anchors encoder = {"bert|xlm-roberta",
                                {{"embeddings|pooler|classifier", ""}, {"layer", "encoder."}}};

static const Anchors towers[] = {
    {"qwen3_5|qwen3_5_moe|qwen3_vl|qwen3_vl_moe",
     {{"blocks|patch_embed|pos_embed|merger|deepstack_merger_list", "model.visual."}}},
    {"minicpmv4_6|minicpmv4_7",
     {{"layers", "model.vision_tower.encoder."},
      {"patch_embedding|position_embedding", "model.vision_tower.embeddings."},
      {"vit_merger|post_layernorm", "model.vision_tower."},
      {"mlp", "model.merger."}}},
    {"gemma4",
     {{"layers", "model.vision_tower.encoder."},
      {"input_proj|position_embedding_table", "model.vision_tower.patch_embedder."},
      {"std_bias|std_scale", "model.vision_tower."},
      {"embedding_projection", "model.embed_vision."}}},
    {"gemma4_unified",
     {{"patch_ln1|patch_dense|patch_ln2|pos_embedding|pos_norm", "model.vision_embedder."},
      {"embedding_projection", "model.embed_vision."}}},
};

/* transformers renames some modules as it loads them. These are their usual names. */
static const struct {
    const char *loaded, *usual;
} renames[] = {
    {"block_sparse_moe.experts.", "mlp.experts."},
    {"block_sparse_moe.router.weight", "mlp.gate.weight"},
    {"feed_forward.experts.down_proj", "mlp.experts.down_proj"},
    {"mlp.gate.moe_statics.", "mlp.gate."},
};

static bool serves(const Anchors *anchors, const Json *settings) {
    return word_is(json_str(json_get(settings, "model_type")), anchors->model_types);
}

const Anchors *text_anchors(const Json *settings) {
    return serves(&encoder, settings) ? &encoder : &decoder;
}

const Anchors *tower_anchors(const Json *settings) {
    for (size_t i = 0; i < COUNT_OF(towers); i++)
        if (serves(&towers[i], settings)) return &towers[i];
    return NULL;
}

static bool put(Named *named, const char *before, const char *path) {
    const char *usual = "", *rest = "";
    size_t kept = strlen(path);
    for (size_t i = 0; i < COUNT_OF(renames); i++) {
        const char *at = strstr(path, renames[i].loaded);
        if (at) kept = (size_t)(at - path), usual = renames[i].usual, rest = at + strlen(renames[i].loaded);
    }
    int size = snprintf(named->name, sizeof named->name, "%s%.*s%s%s", before, (int)kept, path, usual, rest);
    return size < (int)sizeof named->name;
}

bool anchor_path(const Anchors *anchors, const char *path, Named *named) {
    const char *module = NULL;
    for (const char *word = path;;) {
        size_t size = strcspn(word, ".");
        for (size_t i = 0; anchors->rows[i].words; i++)
            if (word_is((Str){word, size}, anchors->rows[i].words))
                return put(named, anchors->rows[i].before, word);
        if (!word[size]) return module && anchors->otherwise && put(named, anchors->otherwise, module);
        module = word;
        word += size + 1;
    }
}
