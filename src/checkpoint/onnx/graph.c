#include "checkpoint/onnx/graph.h"

#include <stdlib.h>

#include "base/size.h"
#include "checkpoint/onnx/proto.h"
#include "checkpoint/readers.h"

/* The fields of onnx.proto that matter here. */
enum { MODEL_GRAPH = 7, GRAPH_NODE = 1, GRAPH_INITIALIZER = 5 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP, NODE_ATTRIBUTE, NODE_METADATA = 9 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_INTEGER = 3, ATTRIBUTE_TENSOR = 5 };
enum {
    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_FLOATS = 4,
    TENSOR_NAME = 8,
    TENSOR_RAW = 9,
    TENSOR_EXTERNAL = 13
};
enum { ENTRY_KEY = 1, ENTRY_VALUE };
enum { MOST_VALUES = 1 << 18 };

typedef struct Reader {
    Checkpoint *checkpoint;
    Graph *graph;
    Proto proto;
} Reader;

static Str text_of(Reader *r, Field field) {
    return proto_text(&r->proto, field.span, &r->graph->arena);
}

static void *append(Reader *r, void *items, size_t *count, size_t *capacity, size_t size) {
    if (*count == MOST_VALUES) proto_damaged(&r->proto);
    if (r->proto.failed ||
        !proto_allocated(&r->proto, mem_grow(items, capacity, *count + 1, size) ? items : NULL))
        return NULL;
    char *base;
    memcpy(&base, items, sizeof base);
    return base + size * (*count)++;
}

static void add_value(Reader *r, Str name, Constant *constant) {
    Graph *g = r->graph;
    Value *value =
        name.size ? append(r, &g->values, &g->value_count, &g->value_capacity, sizeof *value) : NULL;
    if (value) *value = (Value){name, .constant = constant};
}

/* `location` starts from the graph's folder. */
static const File *external_file(Reader *r, Str location) {
    const char *own = r->proto.file->name, *slash = strrchr(own, '/');
    if (!location.size || strlen(location.data) != location.size || location.data[0] == '/' ||
        strstr(location.data, "../")) {
        error_set(r->proto.error, ERROR_BAD_MODEL, "%s keeps data outside its folder", own);
        return NULL;
    }
    Buffer path = {0};
    buffer_printf(&path, "%.*s%s", slash ? (int)(slash + 1 - own) : 0, own, location.data);
    const File *file = NULL;
    if (proto_allocated(&r->proto, path.failed ? NULL : path.data)) {
        for (size_t i = 0; i < r->checkpoint->file_count; i++)
            if (strcmp(r->checkpoint->files[i]->name, path.data) == 0) file = r->checkpoint->files[i];
        if (!file) file = checkpoint_add_file(r->checkpoint, path.data, r->proto.error);
    }
    buffer_free(&path);
    return file;
}

static void read_external(Reader *r, Span rest, Constant *constant) {
    Str key = STR(""), value = STR("");
    for (Field f; proto_next(&r->proto, &rest, &f);) {
        if (f.number == ENTRY_KEY) key = text_of(r, f);
        if (f.number == ENTRY_VALUE) value = text_of(r, f);
    }
    if (r->proto.failed) return;
    if (str_is(key, "location")) r->proto.failed = !(constant->file = external_file(r, value));
    if (!str_is(key, "offset")) return;
    char *end;
    constant->offset = strtoull(value.data, &end, 10);
    if (*end) proto_damaged(&r->proto);
}

/* Zero for a type whose data is never read. */
static uint64_t type_bits(uint64_t type) {
    if (type == ONNX_F32) return 32;
    if (type == ONNX_F16 || type == ONNX_BF16) return 16;
    return type == ONNX_U8 ? 8 : type == ONNX_U4 || type == ONNX_I4 ? 4 : 0;
}

static Constant *read_constant(Reader *r, Span rest, Str *name) {
    Proto *proto = &r->proto;
    Constant *c = proto_allocated(proto, ARENA_NEW(&r->graph->arena, Constant, 1));
    if (!c) return NULL;
    uint64_t end = UINT64_MAX, bits = 0;
    c->count = 1;
    for (Field f; proto_next(proto, &rest, &f);) {
        if (f.number == TENSOR_TYPE) c->type = f.value;
        if (f.number == TENSOR_NAME) *name = text_of(r, f);
        if (f.number == TENSOR_EXTERNAL) read_external(r, f.span, c);
        if (f.number == TENSOR_RAW || f.number == TENSOR_FLOATS)
            c->file = proto->file, c->offset = f.span.at, end = f.span.end;
        while (f.number == TENSOR_DIMS && f.span.at < f.span.end && !proto->failed) {
            uint64_t size = proto_varint(proto, &f.span);
            if (c->rank == TENSOR_MAX_RANK || size > INT32_MAX || !size_mul(c->count, size, &c->count))
                proto_damaged(proto);
            else
                c->dims[c->rank++] = size;
        }
    }
    if (!size_mul(c->count, type_bits(c->type), &bits)) proto_damaged(proto);
    if (proto->failed || !c->file) return c;
    end = MIN(end, c->file->size);
    if (c->offset > end || bits / 8 + (bits % 8 > 0) > end - c->offset)
        proto->failed = !fail_cut_short(c->file, "a tensor", proto->error);
    return c;
}

/* The entry lists the modules that the node is in, and then the node: "['', 'model', 'model.norm', 'mul']".
 */
static void read_module(Reader *r, Span rest, Node *node) {
    bool wanted = false;
    for (Field f; proto_next(&r->proto, &rest, &f);) {
        if (f.number == ENTRY_KEY) wanted = str_is(text_of(r, f), "pkg.torch.onnx.name_scopes");
        if (f.number != ENTRY_VALUE || !wanted) continue;
        Str last = STR("");
        for (const char *at = text_of(r, f).data, *end; (at = strchr(at, '\'')) && (end = strchr(++at, '\''));
             at = end + 1)
            node->module = last, last = (Str){at, (size_t)(end - at)};
    }
}

static void read_node(Reader *r, Span rest) {
    Node node = {STR(""), STR(""), STR("")};
    Constant *constant = NULL;
    size_t inputs = 0, outputs = 0, attributes = 0;
    for (Field f; proto_next(&r->proto, &rest, &f);) {
        if (f.number == NODE_INPUT && inputs < NODE_INPUTS) node.input_names[inputs++] = text_of(r, f);
        if (f.number == NODE_OUTPUT && outputs < NODE_OUTPUTS) node.output_names[outputs++] = text_of(r, f);
        if (f.number == NODE_NAME) node.name = text_of(r, f);
        if (f.number == NODE_OP) node.op = text_of(r, f);
        if (f.number == NODE_METADATA) read_module(r, f.span, &node);
        if (f.number != NODE_ATTRIBUTE || attributes == NODE_ATTRIBUTES) continue;
        for (Field part; proto_next(&r->proto, &f.span, &part);) {
            if (part.number == ATTRIBUTE_NAME) node.attributes[attributes].name = text_of(r, part);
            if (part.number == ATTRIBUTE_INTEGER) node.attributes[attributes].value = part.value;
            if (part.number == ATTRIBUTE_TENSOR) constant = read_constant(r, part.span, &(Str){0});
        }
        attributes++;
    }
    if (!node.name.size && outputs) node.name = node.output_names[0];
    for (size_t i = 0; i < outputs; i++)
        add_value(r, node.output_names[i], node_is(&node, "Constant") ? constant : NULL);
    Graph *g = r->graph;
    g->has_branches |= node_is(&node, "If|Loop|Scan");
    Node *kept = append(r, &g->nodes, &g->node_count, &g->node_capacity, sizeof node);
    if (kept) *kept = node;
}

static int by_name(const void *a, const void *b) {
    return str_compare(((const Value *)a)->name, ((const Value *)b)->name);
}

static Value *find_value(const Graph *graph, Str name) {
    return name.size ? bsearch(&(Value){name}, graph->values, graph->value_count, sizeof(Value), by_name)
                     : NULL;
}

/* Following links either way must end. The nodes ought to be in order, but converters leave a few out of it.
 */
static bool is_acyclic(const Graph *graph, bool *reached) {
    enum { MOST_PASSES = 256 };
    size_t left = graph->node_count;
    for (int pass = 0; left && pass < MOST_PASSES; pass++)
        for (size_t i = 0; i < graph->node_count; i++) {
            bool ready = !reached[i];
            for (size_t j = 0; ready && j < NODE_INPUTS; j++) {
                const Node *maker = graph->nodes[i].in[j]->maker;
                ready = !maker || reached[maker - graph->nodes];
            }
            reached[i] |= ready;
            left -= ready;
        }
    return !left;
}

static bool link_nodes(Reader *r) {
    static const Value nameless = {{"", 0}};
    Graph *graph = r->graph;
    if (!graph->value_count) return false;
    qsort(graph->values, graph->value_count, sizeof(Value), by_name);
    for (Node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        for (size_t i = 0; i < NODE_INPUTS; i++) {
            Value *value = find_value(graph, node->input_names[i]);
            node->in[i] = value ? value : &nameless;
            if (value && !node_is(node, "Shape")) value->user = node, value->uses++;
        }
        for (size_t i = NODE_OUTPUTS; i-- > 0;) {
            Value *value = find_value(graph, node->output_names[i]);
            node->out = value ? value : &nameless;
            if (value && value->maker) return false;
            if (value) value->maker = node;
        }
    }
    bool *reached = proto_allocated(&r->proto, ARENA_NEW(&graph->arena, bool, graph->node_count));
    return reached && is_acyclic(graph, reached);
}

bool graph_read(Checkpoint *checkpoint, const char *path, Graph *graph, Error *error) {
    *graph = (Graph){checkpoint_add_file(checkpoint, path, error)};
    if (!graph->file) return false;
    Reader r = {checkpoint, graph, {graph->file, error}};
    Span model = {0, graph->file->size};
    for (Field part; proto_next(&r.proto, &model, &part);)
        for (Field f; part.number == MODEL_GRAPH && proto_next(&r.proto, &part.span, &f);) {
            if (f.number == GRAPH_NODE) read_node(&r, f.span);
            if (f.number != GRAPH_INITIALIZER) continue;
            Str name = {0};
            Constant *constant = read_constant(&r, f.span, &name);
            add_value(&r, name, constant);
        }
    if (!r.proto.failed && (!graph->node_count || !link_nodes(&r))) proto_damaged(&r.proto);
    return !r.proto.failed;
}

void graph_free(Graph *graph) {
    mem_free(graph->nodes);
    mem_free(graph->values);
    arena_free(&graph->arena);
}

bool word_is(Str word, const char *words) {
    for (size_t size; *words; words += size + (words[size] == '|'))
        if (str_equal(word, (Str){words, size = strcspn(words, "|")})) return true;
    return false;
}

bool node_is(const Node *node, const char *ops) {
    return node && word_is(node->op, ops);
}

uint64_t node_integer(const Node *node, const char *attribute, uint64_t fallback) {
    for (size_t i = 0; i < NODE_ATTRIBUTES; i++)
        if (str_is(node->attributes[i].name, attribute)) return node->attributes[i].value;
    return fallback;
}

bool constant_format(const Constant *c, Format *format) {
    if (!c || !c->file || !c->count || type_bits(c->type) < 16) return false;
    *format = c->type == ONNX_F32 ? FORMAT_F32 : c->type == ONNX_F16 ? FORMAT_F16 : FORMAT_BF16;
    return true;
}

bool constant_floats(const Constant *constant, uint64_t first, size_t count, float *out, Error *error) {
    Format format = FORMAT_F32;
    (void)constant_format(constant, &format);
    float stored[1024];
    for (size_t done = 0, n; done < count; done += n) {
        n = MIN(count - done, COUNT_OF(stored));
        if (!file_read(constant->file, constant->offset + format_bytes(format, first + done), stored,
                       format_bytes(format, n), error))
            return false;
        format_traits(format)->decode(stored, out + done, n);
    }
    return true;
}

bool graph_refuse(const Graph *graph, Str where, const char *what, Error *error) {
    error_set(error, ERROR_UNSUPPORTED, "Weir does not recognise the layout of %s: %.*s %s",
              graph->file->name, STR_ARG(where), what);
    return fail_remedy(error, ONNX_REMEDY);
}
