#include "base/size.h"
#include "models/blocks/engram_hash.h"
#include "models/blocks/sparse.h"

enum { MOST_TABLES = 16 };

/* GGUF has two layouts: llama.cpp's, with one table for all layers, and the earlier one with a table for
 * each. */
typedef struct Layout {
    const char *layers, *longest, *heads, *width, *pad, *multipliers, *offsets, *sizes;
} Layout;

static const Layout layouts[] = {
    {"ple.layers", "ple.ngram_size", "ple.heads_per_ngram", "embedding_length_per_layer_input",
     "engram.pad_token_id", "ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes"},
    {"engram.layer_ids", "engram.max_ngram_size", "engram.head_count", "engram.key_length", "engram.pad_id",
     "engram.multipliers", "engram.offsets", "engram.primes"},
};

static size_t rows_per_token(const NgramOp *op) {
    return (size_t)(op->longest - 1) * op->heads;
}

/* A setting that lists `count` numbers, none above `most`. */
static int64_t *read_numbers(Loader *loader, Key key, size_t count, int64_t most) {
    const Json *list = setting(loader, key);
    int64_t *values = builder_alloc(&loader->builder, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++) {
        values[i] = json_length(list) == count ? json_int(json_at(list, i), -1) : -1;
        if (values[i] < 0 || values[i] > most) return setting_refuse(loader, key), NULL;
    }
    return values;
}

static void read_constants(Loader *loader, const Layout *keys, Engram *e, int32_t *map) {
    NgramOp *op = &e->op;
    op->multipliers =
        read_numbers(loader, (Key){keys->multipliers}, (size_t)e->count * op->longest, INT64_MAX);
    op->offsets = read_numbers(loader, (Key){keys->offsets}, e->count * rows_per_token(op), INT32_MAX);
    op->sizes = read_numbers(loader, (Key){keys->sizes}, e->count * rows_per_token(op), INT32_MAX);
    const int64_t *classes = read_numbers(loader, (Key){"engram.token_map"}, op->words, INT32_MAX);
    for (uint32_t i = 0; classes && i < op->words; i++) map[i] = (int32_t)classes[i];
}

/* The multipliers depend on the number of classes, so a map that differs in it would hash everything wrongly.
 */
static void fold_tokens(Loader *loader, uint32_t classes, uint32_t words, int32_t *map) {
    Builder *b = &loader->builder;
    if (loader->outline || b->failed) return;
    if (!loader->fold_tokens(loader->checkpoint, map, words, b->error)) {
        b->failed = !fail_context(b->error, "its Engram tables need its tokenizer");
        return;
    }
    uint32_t found = 0;
    for (uint32_t i = 0; i < words; i++) found = MAX(found, (uint32_t)map[i] + 1);
    if (found != classes)
        builder_fail(b, ERROR_BAD_MODEL,
                     "engram_compressed_vocab_size is %u, but its tokens fall into %u classes", classes,
                     found);
}

static void derive_constants(Loader *loader, Engram *e, int32_t *map) {
    Builder *b = &loader->builder;
    NgramOp *op = &e->op;
    size_t each = rows_per_token(op), all = e->count * each;
    uint32_t classes = setting_size(loader, (Key){NULL, "engram_compressed_vocab_size"}, REQUIRED);
    uint32_t least = setting_size(loader, (Key){NULL, "engram_vocab_size"}, REQUIRED);
    int64_t *multipliers = builder_alloc(b, (size_t)e->count * op->longest, sizeof *multipliers);
    int64_t *offsets = builder_alloc(b, all, sizeof *offsets), *sizes = builder_alloc(b, all, sizeof *sizes);
    fold_tokens(loader, classes, op->words, map);
    if (b->failed) return;
    engram_primes(least, all, sizes);
    for (size_t i = 0; i < all; i++) offsets[i] = i % each ? offsets[i - 1] + sizes[i - 1] : 0;
    for (size_t i = 0; i < e->count; i++)
        engram_multipliers((uint32_t)e->layers[i], classes, op->longest, multipliers + i * op->longest);
    op->multipliers = multipliers, op->offsets = offsets, op->sizes = sizes;
}

Engram engram_read(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    const Layout *keys = &layouts[setting(loader, (Key){layouts[1].layers}) != NULL];
    Key layers = {keys->layers, "engram_layer_ids"}, longest = {keys->longest, "engram_max_ngram_size"},
        pad = {keys->pad, "engram_pad_token_id"};
    Engram e = {.op.words = trunk->embedding.matrix.outputs,
                .count = (uint32_t)json_length(setting(loader, layers))};
    if (e.count == 0) return e;
    if (e.count > MOST_TABLES) setting_refuse(loader, layers);
    e.layers = read_numbers(loader, layers, e.count, trunk->layers - 1);
    e.row_width = setting_size(loader, (Key){keys->width, "engram_head_dim"}, REQUIRED);
    e.op.longest = setting_size(loader, longest, REQUIRED);
    e.op.heads = setting_size(loader, (Key){keys->heads, "engram_n_heads"}, REQUIRED);
    if (e.op.longest < 2 || e.op.longest > LONGEST_NGRAM || rows_per_token(&e.op) > MOST_NGRAM_ROWS)
        setting_refuse(loader, longest);
    int64_t padding = json_int(setting(loader, pad), -1);
    if (padding < 0 || padding >= e.op.words) setting_refuse(loader, pad);
    int32_t *map = builder_alloc(&loader->builder, e.op.words, sizeof *map);
    if (!map) return e;
    if (loader->gguf)
        read_constants(loader, keys, &e, map);
    else
        derive_constants(loader, &e, map);
    e.op.map = map;
    e.op.boundary = keys == layouts ? map[padding] : (int32_t)padding;
    return e;
}

/* Takes only the layer's own rows of the table, so that none is counted or held twice. */
static NgramOp layer_op(Loader *loader, const Engram *e, size_t number) {
    NgramOp op = e->op;
    size_t count = rows_per_token(&op);
    Matrix table = ngram_table(loader, (Weight){"engram_embd", "engram.embed"}, e->row_width);
    int64_t *offsets = builder_alloc(&loader->builder, count, sizeof *offsets), rows = 0;
    op.multipliers += number * op.longest, op.sizes += number * count;
    for (size_t i = 0; offsets && i < count; i++) offsets[i] = rows, rows += op.sizes[i];
    const int64_t *stated = op.offsets + number * count;
    int64_t first = 0;
    for (size_t i = 0; offsets && !strstr(table.name, "engram") && i < number * count; i++)
        first += e->op.sizes[i];
    for (size_t i = 0; offsets && i < count; i++)
        if (stated[i] != stated[0] + offsets[i] || first + rows > table.outputs)
            builder_fail(&loader->builder, ERROR_BAD_MODEL,
                         "the tensor %s lacks the n-gram rows that its settings give layer %u", table.name,
                         loader->layer);
    op.offsets = offsets;
    op.table = linear_rows(loader, (Linear){table}, (uint32_t)first, (uint32_t)rows).matrix;
    return op;
}

/* The weights of the two norms, which only ever meet as their product. */
static const float *load_gains(const Trunk *trunk, const Streams *s) {
    Loader *loader = trunk->loader;
    Weight both = {"engram_gate.weight"};
    if (loader->gguf && has_vector(loader, both)) return load_vector(loader, both, trunk->width, s->count);
    const float *q =
        load_vector(loader, (Weight){"engram_q.weight", "engram.q_weight"}, trunk->width, s->count);
    const float *k =
        load_vector(loader, (Weight){"engram_k.weight", "engram.k_weight"}, trunk->width, s->count);
    float *gains = constant_vector(loader, 0, s->count * trunk->width);
    for (uint32_t i = 0; gains && i < s->count * trunk->width; i++) gains[i] = q[i] * k[i];
    return gains;
}

ValueId engram_block(const Trunk *trunk, const Engram *e, const Streams *s, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    size_t number = 0;
    while (!b->failed && number < e->count && e->layers[number] != loader->layer) number++;
    if (b->failed || number == e->count) return x;
    uint32_t all = s->count * trunk->width;
    Weight names = {matrix_outputs(loader, (Weight){"engram_wkv"}) ? "engram_wkv" : "engram_kv",
                    "engram.wkv"};
    Linear both = load_linear(loader, names, size_product(loader, rows_per_token(&e->op), e->row_width),
                              all + trunk->width);
    NormOp norm = {trunk->width, trunk->epsilon};
    ValueId rows = op_ngrams(b, layer_op(loader, e, number));
    ValueId key = project(loader, rows, linear_rows(loader, both, 0, all));
    ValueId value = project(loader, rows, linear_rows(loader, both, all, trunk->width));
    key = op_scale(b, op_norm(b, key, norm), (ScaleOp){1, load_gains(trunk, s)});
    ValueId shares = op_likeness(b, key, op_norm(b, x, norm), s->count);
    return op_add(b, x, op_mix(b, value, shares, (MixOp){1, s->count, 1}));
}
