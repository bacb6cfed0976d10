/* An export that torch.onnx traced. A parameter keeps its path unless the exporter has worked on it ahead, if
 * only to transpose it. Then it is known by the module and the operator that use it. Equal parameters are
 * stored once, so names go by use and not by constant. The family refuses any that it has no place for. */
#include <ctype.h>
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/onnx/reading.h"

#define CARRIERS "Cast|Identity|Transpose|Reshape|Flatten|Squeeze|Unsqueeze"
#define GATHERS "Gather|GatherBlockQuantized"
#define MULTIPLIES "MatMul|MatMulNBits|Gemm"
#define COMPARISONS "Equal|Greater|GreaterOrEqual|Less|LessOrEqual"
#define MIXERS "mamba|mixer|linear_attn|self_attn|attention"

enum { EITHER = -1, LONGEST_CARRY = 16 };

/* A constant on its way into a node. */
typedef struct Use {
    const Node *node;
    int place;
    const Value *stored;
    Str path; /* or empty */
    bool transposed, reshaped;
    const Constant *addend; /* a number, as in 1 + weight */
} Use;

typedef struct Path {
    char text[192];
} Path;

/* What a parameter without a path is called within its module. Of two names, the first use takes the first.
 */
static const struct Role {
    const char *modules; /* or NULL for any */
    const char *ops;
    int place;
    bool is_vector;
    const char *names[2];
} roles[] = {
    {"patch_embedder", GATHERS, 0, false, {"position_embedding_table.0", "position_embedding_table.1"}},
    {"experts", "Gather|GatherND", 0, false, {"gate_up_proj", "down_proj"}},
    {"gate|moe_statics", "Add", EITHER, true, {"e_score_correction_bias"}},
    {"conv", "Conv", 1, false, {"conv.weight"}},
    {MIXERS, "Conv", 1, false, {"conv1d.weight"}},
    {MIXERS, "Add", EITHER, true, {"dt_bias"}},
    {MIXERS, "Exp", 0, true, {"A_log"}},
    {"self_attn", "Expand|Concat", EITHER, true, {"sinks"}},
    {"linear_attn", "Mul", EITHER, true, {"A_log"}},
    {"mamba|mixer", "Mul", EITHER, true, {"D", "A_log"}},
    {NULL, MULTIPLIES "|Conv", 1, false, {"weight"}},
    {NULL, GATHERS, 0, false, {"weight"}},
    {NULL, "Gemm|Conv|LayerNormalization", 2, true, {"bias"}},
    {NULL, "Add", EITHER, true, {"bias"}},
    {NULL, "Sub", 1, true, {"std_bias"}},
    {NULL, "Mul|LayerNormalization|RMSNormalization|" NORMS, EITHER, true, {"weight", "std_scale"}},
};

static Str last_word(Str path) {
    size_t start = path.size;
    while (start && path.data[start - 1] != '.') start--;
    return str_slice(path, start, path.size);
}

static bool is_path(Str name) {
    Str last = last_word(name);
    return last.size && last.size < name.size && isalpha((unsigned char)last.data[0]) &&
           !strpbrk(name.data, "/:");
}

static bool is_number(const Value *value) {
    Format format;
    return constant_format(value->constant, &format) && value->constant->count == 1;
}

/* False unless the value is a constant, or is made from one in a way that only carries it. */
static bool follow(const Value *value, Use *use) {
    for (int steps = 0; steps < LONGEST_CARRY; steps++) {
        const Node *maker = value->maker;
        if (!use->path.size && is_path(value->name)) use->path = value->name;
        if (value->constant) return use->stored = value, true;
        int source = 0;
        if (node_is(maker, "Add") && !use->addend && (is_number(maker->in[0]) || is_number(maker->in[1]))) {
            source = is_number(maker->in[0]);
            use->addend = maker->in[!source]->constant;
        } else if (!node_is(maker, CARRIERS)) {
            return false;
        }
        use->transposed ^= node_is(maker, "Transpose");
        use->reshaped |= node_is(maker, "Reshape|Flatten|Squeeze|Unsqueeze");
        value = maker->in[source];
    }
    return false;
}

static bool is_vector(const Constant *c) {
    for (size_t i = 0; i < c->rank; i++)
        if (c->dims[i] == c->count) return true;
    return false;
}

/* The older exporter names a node, and its output, "/model/layers.0/mlp/up_proj/MatMul". */
static Path module_of(const Node *node) {
    Path module;
    snprintf(module.text, sizeof module.text, "%.*s", STR_ARG(node->module));
    Str name = str_starts(node->name, STR("/")) ? node->name : node->out->name;
    if (node->module.size || !str_starts(name, STR("/"))) return module;
    snprintf(module.text, sizeof module.text, "%.*s", (int)MAX(strrchr(name.data, '/') - name.data - 1, 0),
             name.data + 1);
    for (char *mark = module.text; (mark = strchr(mark, '/'));) *mark = '.';
    return module;
}

static bool place_in(const Reader *r, Str module, Str last, Named *named) {
    Path path;
    int size = snprintf(path.text, sizeof path.text, "%.*s.%.*s", STR_ARG(module), STR_ARG(last));
    return size < (int)sizeof path.text && anchor_path(r->anchors, path.text, named);
}

static Str module_in(Str path) {
    return str_slice(path, 0, path.size - last_word(path).size - 1);
}

/* Whether the newer exporter has put an equal parameter from another module in its place. */
static bool is_borrowed(const Use *use, const Node *node) {
    Str module = node->module;
    return use->stored->uses > 1 && module.size &&
           !(str_starts(use->path, module) && use->path.data[module.size] == '.');
}

static bool name_by_path(const Reader *r, const Use *use, Named *named) {
    Str last = last_word(use->path);
    if (str_starts(last, STR("weight_"))) last = STR("weight"); /* A quantiser adds an ending. */
    return place_in(r, is_borrowed(use, use->node) ? use->node->module : module_in(use->path), last, named);
}

/* A node's name has only the modules that were called, but its bias has the whole path. */
static bool name_by_bias(const Reader *r, const Use *use, Named *named) {
    const Node *node = use->node, *next = node->out->user;
    if (use->place != 1 || !node_is(node, MULTIPLIES "|Conv")) return false;
    const Value *addend = node->in[2];
    if (node_is(node, "MatMul|MatMulNBits") && node_is(next, "Add"))
        addend = next->in[next->in[0] == node->out];
    Use bias = {0};
    return follow(addend, &bias) && bias.path.size && str_is(last_word(bias.path), "bias") &&
           !is_borrowed(&bias, node) && place_in(r, module_in(bias.path), STR("weight"), named);
}

static bool name_by_role(const Reader *r, const Use *use, Named *named) {
    const Constant *c = use->stored->constant;
    Path path = module_of(use->node);
    Str module = str_from(path.text);
    if (!module.size && !r->in_tower && node_is(use->node, GATHERS))
        module = STR("embed_tokens"); /* traced alone */
    for (const struct Role *role = roles; c->count > 1 && role < roles + COUNT_OF(roles); role++) {
        if ((role->modules && !word_is(last_word(module), role->modules)) || !node_is(use->node, role->ops) ||
            (role->place != EITHER && role->place != use->place) || (role->is_vector && !is_vector(c)))
            continue;
        const char *name = role->names[0];
        bool placed = place_in(r, module, str_from(name), named);
        if (role->names[1] && (!placed || onnx_find(r, named->name)))
            placed = place_in(r, module, str_from(name = role->names[1]), named);
        if (strcmp(name, "A_log") == 0 && node_is(use->node, "Mul")) named->part = PART_DECAY;
        return placed;
    }
    return false;
}

/* Weir works RoPE out from the settings. */
static bool serves_rope(const Use *use) {
    static const char *const words[] = {"rotary", "rope", "inv_freq", "cos_cache", "sin_cache"};
    Path module = module_of(use->node);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strstr(module.text, words[i]) || strstr(use->stored->name.data, words[i])) return true;
    return false;
}

/* Gemma's tower clips what goes into a projection, and what comes out. */
static bool read_bounds(Reader *r, const Node *clip, Str module, const char *side) {
    for (int place = 1; place <= 2 && node_is(clip, "Clip"); place++) {
        Use bound = {0};
        Named named = {PART_VECTOR};
        if (!follow(clip->in[place], &bound) || !is_number(bound.stored))
            return refuse(r, clip->name, "has no constant bounds");
        snprintf(named.name, sizeof named.name, "%.*s.%s_%s", STR_ARG(module), side,
                 place == 1 ? "min" : "max");
        if (!onnx_add_array(r, bound.stored, named, NULL)) return false;
    }
    return true;
}

static bool read_matrix(Reader *r, const Use *use, Named named) {
    const Node *node = use->node, *before = node->in[0]->maker, *after = node->out->user;
    if (use->stored->constant->claimed && strcmp(named.name, "lm_head.weight") == 0 &&
        json_bool(json_get(r->checkpoint->settings, "tie_word_embeddings"), false))
        return true;
    if (onnx_find(r, named.name)) /* Its module is called twice, or the head is the embedding. */
        return use->stored->constant->claimed || refuse(r, use->stored->name, "has no place in the model");
    bool by_input = node_is(node, "MatMul") || (node_is(node, "Gemm") && !node_integer(node, "transB", 0));
    Tensor tensor;
    if (!onnx_matrix(r, node, use->stored, by_input != use->transposed, &tensor) ||
        !onnx_add(r, tensor, 1, named, node->out, (Rotation){0}))
        return false;
    if (!str_ends(str_from(named.name), STR(".linear.weight"))) return true;
    while (node_is(before, "Cast")) before = before->in[0]->maker;
    while (node_is(after, "Cast")) after = after->out->user;
    Str module = module_in(module_in(str_from(named.name)));
    return read_bounds(r, before, module, "input") && read_bounds(r, after, module, "output");
}

static bool read_use(Reader *r, const Use *use) {
    const Node *node = use->node;
    Constant *c = use->stored->constant;
    Format format;
    bool floats = constant_format(c, &format), gathers = node_is(node, GATHERS);
    bool is_packed = node_is(node, "MatMulNBits|GatherBlockQuantized") && use->place == !gathers;
    if (gathers && use->place == 1 && c->count > LONGEST_SHAPE && !follow(node->in[0], &(Use){0}))
        return refuse(r, node->name, "puts values in another order");
    if ((!floats && !is_packed) || !c->rank || node_is(node, "Clip")) return true;
    if (serves_rope(use) || node_is(node, COMPARISONS)) return c->claimed = true;

    Named named = {PART_VECTOR};
    if (use->path.size ? !name_by_path(r, use, &named)
                       : !name_by_bias(r, use, &named) && !name_by_role(r, use, &named))
        return onnx_pass_over(r, use->stored, !node_is(node, MULTIPLIES)) && (c->claimed = true);
    bool is_matrix = is_packed || (c->rank == 2 && !use->reshaped && use->place == !gathers &&
                                   node_is(node, GATHERS "|" MULTIPLIES));
    if (is_matrix ? use->addend != NULL
                  : !is_vector(c) && (use->transposed || (c->rank == 2 && node_is(node, MULTIPLIES))))
        return refuse(r, node->name, "changes its weights");
    return (is_matrix ? read_matrix(r, use, named) : onnx_add_array(r, use->stored, named, use->addend)) &&
           (c->claimed = true);
}

bool onnx_read_traced(Reader *r, const Node *node) {
    enum { SCALES = 2, ZEROS = 3 };
    if (node_is(node, "Shape|Size") || follow(node->out, &(Use){0})) return true;
    bool is_packed = node_is(node, "MatMulNBits|GatherBlockQuantized");
    for (int place = 0; place < NODE_INPUTS; place++) {
        Use use = {node, place};
        if (is_packed && (place == SCALES || place == ZEROS)) continue;
        if (follow(node->in[place], &use) && !read_use(r, &use)) return false;
    }
    return true;
}
