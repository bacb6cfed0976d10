#include <stdio.h>

#include "base/size.h"
#include "checkpoint/views.h"
#include "models/blocks/sparse.h"

/* A folder counts its layers from 1. GGUF has one table, and so room for one such layer. */
static const int32_t *read_layers(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    Key key = {"ple.layers", "ple_layer_ids"};
    const Json *list = setting(loader, key);
    int32_t *used = builder_alloc(&loader->builder, trunk->layers, sizeof *used);
    if (json_length(list) > 1) export_refuse(loader, "several n-gram tables");
    for (size_t i = 0; used && i < json_length(list); i++) {
        int64_t layer = json_int(json_at(list, i), -1) - !loader->gguf;
        if (layer < 0 || layer >= trunk->layers || (i && (loader->gguf || loader->ngram_volume))) {
            setting_refuse(loader, key);
            break;
        }
        used[layer] = 1;
        export_list(loader, key.gguf, &(int32_t){(int32_t)layer}, 1);
    }
    return used;
}

static int32_t read_boundary(Loader *loader) {
    Key key = {"ple.eos_token_id", "eos_token_id"};
    const Json *stated = setting(loader, key);
    int64_t token = json_int(json_is(stated, JSON_ARRAY) ? json_at(stated, 0) : stated, -1);
    if (token < 0 || token > MAX_SETTING) setting_refuse(loader, key);
    export_size(loader, key.gguf, (uint32_t)token);
    return (int32_t)token;
}

NgramTable ngrams_read(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    NgramTable n = {.used = read_layers(trunk)};
    if (!json_length(setting(loader, (Key){"ple.layers", "ple_layer_ids"}))) return n;
    Key longest = {"ple.ngram_size", "ngram_size"};
    n.op.longest = setting_size(loader, longest, 3);
    n.op.heads = setting_size(loader, (Key){"ple.heads_per_ngram", "heads_per_ngram"}, 8);
    n.op.boundary = read_boundary(loader);
    n.taps = setting_size(loader, (Key){"ple.conv_kernel", "ple_conv_kernel_size"}, 4);
    uint32_t rows = size_product(loader, n.op.longest - 1, n.op.heads);
    if (n.op.longest > LONGEST_NGRAM || rows > MOST_NGRAM_ROWS) setting_refuse(loader, longest);
    uint32_t all = setting_size(loader, (Key){NULL, "ple_embed_dim"}, trunk->width);
    n.row_width = setting_size(loader, (Key){"embedding_length_per_layer_input"}, all / rows);
    int64_t image = json_int(json_get(loader->checkpoint->settings, "image_token_id"), -1);
    if (image >= 0) export_size(loader, "ple.image_token_id", (uint32_t)image);
    return n;
}

/* GGUF has them among its settings, and a folder as tensors. */
static const int64_t *load_constants(Loader *loader, Key key, size_t count) {
    int64_t *values = loader->gguf ? builder_alloc(&loader->builder, count, sizeof *values)
                                   : load_integers(loader, (Weight){NULL, key.hf}, count);
    for (size_t i = 0; values && i < count; i++) {
        if (loader->gguf) values[i] = json_int(json_at(setting(loader, key), i), -1);
        if (loader->gguf && values[i] < 0) setting_refuse(loader, key);
        if (!loader->gguf && loader->outline) values[i] = 1;
    }
    export_integers(loader, key.gguf, values, count);
    return values;
}

static Matrix load_rows(Loader *loader, Weight weight, uint32_t width) {
    const Tensor *tensor = claim_tensor(loader, weight, ".weight");
    return load_linear(loader, weight, width, tensor ? (uint32_t)MIN(tensor->dims[1], INT32_MAX) : 1).matrix;
}

static Name shard_name(uint32_t shard) {
    Name name;
    snprintf(name.text, sizeof name.text, "ple.ple_embedding.ngram_embedding.shard_%u", shard);
    return name;
}

static Matrix load_own_table(Loader *loader, Weight weight, uint32_t width) {
    Builder *b = &loader->builder;
    if (loader->is_guest && !loader->gguf) loader->hf_prefix = find_hf_prefix(loader->checkpoint);
    uint32_t count = 0;
    while (!loader->gguf && matrix_outputs(loader, (Weight){NULL, shard_name(count).text})) count++;
    loader->in_layer = !loader->gguf || (weight.gguf && matrix_outputs(loader, weight));
    weight.gguf = !loader->gguf ? NULL : loader->in_layer ? weight.gguf : "per_layer_token_embd";
    if (!count) return load_rows(loader, weight, width);
    Matrix *shards = builder_alloc(b, count, sizeof *shards);
    uint64_t rows = 0;
    for (uint32_t i = 0; shards && i < count; i++) {
        shards[i] = load_rows(loader, (Weight){NULL, shard_name(i).text}, width);
        if ((rows += shards[i].outputs) > INT32_MAX || shards[i].format != shards->format ||
            shards[i].scale != shards->scale)
            builder_fail(b, ERROR_UNSUPPORTED, "the tensor %s does not go with the shards before it",
                         shards[i].name);
    }
    return shards && !b->failed ? checked_view(loader, view_stacked(&b->program.arena, shards, count))
                                : (Matrix){0};
}

Matrix ngram_table(Loader *loader, Weight weight, uint32_t width) {
    static const char *const names[] = {"per_layer_token_embd.", ".ngram_embedding.", ".engram_embd.",
                                        ".engram.embed."};
    Loader own = loader->ngram_volume ? loader_visit(loader, loader->ngram_volume) : *loader;
    for (size_t i = 0; loader->ngram_volume && i < COUNT_OF(names); i++) loader_pass_over(loader, names[i]);
    Matrix table = load_own_table(&own, weight, width);
    if (own.builder.failed && !loader->builder.failed && loader->ngram_volume)
        error_add_context(own.builder.error, "its n-gram volume %s", loader->ngram_volume->path);
    loader->builder = own.builder;
    loader->in_layer = false;
    if (!loader->gguf)
        export_linear(loader, (Weight){"per_layer_token_embd", .role = ROLE_EMBEDDING}, (Linear){table});
    loader->in_layer = true;
    return table;
}

/* The taps lie the longest n-gram apart. */
static ValueId convolve(const Trunk *trunk, const NgramTable *n, uint32_t channels, ValueId x) {
    Loader *loader = trunk->loader;
    const float *stored =
        load_vector(loader, (Weight){"ple_conv1d.weight", "ple.conv1d.weight"}, n->taps, channels);
    size_t taps = (size_t)(n->taps - 1) * n->op.longest + 1;
    float *spread = builder_alloc(&loader->builder, size_product(loader, taps, channels), sizeof *spread);
    for (size_t i = 0; spread && i < (size_t)channels * n->taps; i++)
        spread[i / n->taps * taps + i % n->taps * n->op.longest] = stored[i];
    return op_conv(&loader->builder, x, (ConvOp){.taps = (uint32_t)taps, .weight = spread});
}

ValueId ngrams_block(const Trunk *trunk, const NgramTable *n, const Streams *s, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    NgramOp op = n->op;
    uint32_t count = (op.longest - 1) * op.heads, width = size_product(loader, count, n->row_width),
             all = s->count * trunk->width;
    op.table = ngram_table(loader, (Weight){NULL, "ple.ple_embedding.ngram_embedding"}, n->row_width);
    op.multipliers = load_constants(
        loader, (Key){"ple.layer_multipliers", "ple.ple_embedding.layer_multipliers"}, op.longest);
    op.offsets =
        load_constants(loader, (Key){"ple.head_offsets", "ple.ple_embedding.ngram_heads_offsets"}, count);
    op.sizes = load_constants(
        loader, (Key){"ple.head_vocab_sizes", "ple.ple_embedding.ngram_heads_vocab_sizes"}, count);

    ValueId query = streams_norm(trunk, s, x, "ple_norm_query.weight", "ple.norm_query.weight");
    ValueId rows = op_ngrams(b, op);
    ValueId key = project(loader, rows, load_linear(loader, (Weight){"ple_key", "ple.key_proj"}, width, all));
    ValueId value = project(
        loader, rows, load_linear(loader, (Weight){"ple_value", "ple.value_proj"}, width, trunk->width));
    key = streams_norm(trunk, s, key, "ple_norm_key.weight", "ple.norm_key.weight");
    value = op_mix(b, value, op_likeness(b, key, query, s->count), (MixOp){1, s->count, 1});
    ValueId normed = streams_norm(trunk, s, value, "ple_norm_conv.weight", "ple.norm_conv.weight");
    return op_add(b, value, convolve(trunk, n, all, normed));
}
