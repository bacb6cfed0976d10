/* Ternary Bonsai's matrices were quantised in a rotated basis, so their inputs are rotated too. The settings
 * under prism.hadamard name each one, and a name that no projection has used fails the load. An ONNX
 * checkpoint lists its own. */
#include "base/size.h"
#include "models/loader.h"

#define PREFIX "prism.hadamard."
#define EMBEDDING "token_embd.weight"

struct Rotated {
    Str name;
    HadamardOp op;
    uint32_t width;
    bool applied;
};

struct Rotations {
    uint32_t block;
    const Json *sign_widths; /* NULL if every sign is + */
    float *signs;            /* for each of those in turn */
    bool grouped;            /* a rotated matrix takes its inputs in the folder's order */
    Rotated *matrices;
    size_t count;
    Rotated embedding; /* has no name unless it is rotated */
    ValueId in, out;   /* the latest rotation, which the next projection may share */
    HadamardOp latest;
};

static const Json *get(const Loader *loader, const char *key) {
    return json_get(loader->checkpoint->settings, key);
}

static void require(Loader *loader, bool understood, const char *key) {
    if (!understood)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED, "Weir does not understand its rotation: see %.100s",
                     key);
}

/* Returns whether there are any. */
static bool check_keys(Loader *loader) {
    static const char *const known[] = {
        "version",      "tied_output", "transform",   "axis",         "block_size",
        "sign_mode",    "sign_widths", "sign_values", "weight_names", "inverse_weight_names",
        "gdn_v_grouped"};
    const Json *settings = loader->checkpoint->settings;
    bool any = false;
    for (size_t i = 0; loader->gguf && i < settings->count; i++) {
        Str key = settings->members[i].key;
        if (!str_starts(key, STR(PREFIX))) continue;
        bool found = false;
        for (size_t j = 0; j < COUNT_OF(known); j++)
            found |= str_is(str_slice(key, strlen(PREFIX), key.size), known[j]);
        require(loader, found, key.data);
        any = true;
    }
    return any;
}

static bool read_flag(Loader *loader, const char *key) {
    require(loader, !get(loader, key) || json_is(get(loader, key), JSON_BOOL), key);
    return json_bool(get(loader, key), false);
}

static void read_signs(Loader *loader, Rotations *r) {
    Str mode = json_str(get(loader, PREFIX "sign_mode"));
    const Json *values = get(loader, PREFIX "sign_values");
    if (str_is(mode, "identity") && !json_length(values)) return;
    r->sign_widths = get(loader, PREFIX "sign_widths");
    require(loader, str_is(mode, "explicit"), PREFIX "sign_mode");
    uint64_t total = 0;
    for (size_t i = 0; i < json_length(r->sign_widths); i++) {
        int64_t width = json_int(json_at(r->sign_widths, i), 0);
        require(loader, width > 0 && width <= MAX_SETTING, PREFIX "sign_widths");
        total += (uint64_t)width;
    }
    require(loader, total > 0 && total == json_length(values), PREFIX "sign_widths");
    r->signs = builder_alloc(&loader->builder, json_length(values), sizeof(float));
    for (size_t i = 0; r->signs && i < json_length(values); i++) {
        int64_t sign = json_int(json_at(values, i), 0);
        require(loader, sign == 1 || sign == -1, PREFIX "sign_values");
        r->signs[i] = (float)sign;
    }
}

static void read_names(Loader *loader, Rotations *r) {
    const Json *names = get(loader, PREFIX "weight_names"),
               *inverse = get(loader, PREFIX "inverse_weight_names");
    require(loader, json_length(names) > 0 && json_length(names) <= loader->checkpoint->tensor_count,
            PREFIX "weight_names");
    r->matrices = builder_alloc(&loader->builder, json_length(names), sizeof *r->matrices);
    for (; r->matrices && r->count < json_length(names); r->count++)
        r->matrices[r->count].name = json_str(json_at(names, r->count));
    r->embedding.name = json_str(json_at(inverse, 0));
    require(loader,
            !inverse || (json_is(inverse, JSON_ARRAY) &&
                         json_length(inverse) == str_is(r->embedding.name, EMBEDDING)),
            PREFIX "inverse_weight_names");
}

static void take_listed(Loader *loader) {
    const Checkpoint *checkpoint = loader->checkpoint;
    Rotations *r = builder_alloc(&loader->builder, 1, sizeof *r);
    if (!r ||
        !(r->matrices = builder_alloc(&loader->builder, checkpoint->rotation_count, sizeof *r->matrices)))
        return;
    for (const Rotation *one = checkpoint->rotations;
         one < checkpoint->rotations + checkpoint->rotation_count; one++)
        *(str_ends(one->weight, STR("embed_tokens.weight")) ? &r->embedding : &r->matrices[r->count++]) =
            (Rotated){one->weight, {one->block, one->signs}};
    export_refuse(loader, "an ONNX export's rotations");
    loader->rotations = r;
}

void rotations_read(Loader *loader) {
    if (loader->checkpoint->rotation_count) take_listed(loader);
    Rotations *r = check_keys(loader) ? builder_alloc(&loader->builder, 1, sizeof *r) : NULL;
    if (!r) return;
    int64_t version = json_int(get(loader, PREFIX "version"), 0),
            block = json_int(get(loader, PREFIX "block_size"), 0);
    require(loader, version == 1 || version == 2, PREFIX "version");
    require(loader, str_is(json_str(get(loader, PREFIX "transform")), "normalized-sylvester-walsh-hadamard"),
            PREFIX "transform");
    require(loader, str_is(json_str(get(loader, PREFIX "axis")), "input-last-dimension"), PREFIX "axis");
    require(loader, block > 0 && block <= MAX_SETTING && (block & (block - 1)) == 0, PREFIX "block_size");
    r->block = (uint32_t)block;
    r->grouped = read_flag(loader, PREFIX "gdn_v_grouped");
    read_signs(loader, r);
    read_names(loader, r);
    bool tied = r->embedding.name.data && !checkpoint_find(loader->checkpoint, "output.weight");
    require(loader, read_flag(loader, PREFIX "tied_output") == tied && (version == 2 || !tied),
            PREFIX "tied_output");
    if (!loader->builder.failed) loader->rotations = r;
}

static const float *signs_for(Loader *loader, uint32_t width) {
    const Rotations *r = loader->rotations;
    const float *signs = r->signs;
    for (size_t i = 0; i < json_length(r->sign_widths); signs += json_int(json_at(r->sign_widths, i++), 0))
        if (json_int(json_at(r->sign_widths, i), 0) == width) return signs;
    require(loader, !r->sign_widths, PREFIX "sign_widths");
    return NULL;
}

Rotated *rotation_of(Loader *loader, const Matrix *matrix, Transpose inputs) {
    if (loader->is_guest) return NULL;
    Rotations *r = loader->rotations;
    if (!r || loader->builder.failed) return NULL;
    Rotated *found = str_is(r->embedding.name, matrix->name) ? &r->embedding : NULL;
    for (size_t i = 0; !found && i < r->count; i++)
        if (str_is(r->matrices[i].name, matrix->name)) found = &r->matrices[i];
    bool regrouped = r->grouped && inputs.unit;
    require(loader, found || !regrouped, PREFIX "gdn_v_grouped");
    if (found) found->width = matrix->inputs;
    if (!found || !loader->gguf) return found;
    require(loader, matrix->inputs % r->block == 0, PREFIX "block_size");
    uint32_t *order = regrouped ? builder_alloc(&loader->builder, matrix->inputs, sizeof *order) : NULL;
    for (uint32_t i = 0; order && i < matrix->inputs; i++) order[transpose_source(inputs, i)] = i;
    found->op = (HadamardOp){r->block, signs_for(loader, matrix->inputs), order};
    return found;
}

static bool is_same(const HadamardOp *a, const HadamardOp *b, uint32_t width) {
    return a->block == b->block && a->order == b->order &&
           (a->signs == b->signs ||
            (a->signs && b->signs &&
             memcmp((const void *)a->signs, (const void *)b->signs, width * sizeof(float)) == 0));
}

ValueId rotation_apply(Loader *loader, ValueId x, Rotated *rotated) {
    Rotations *r = loader->rotations;
    rotated->applied = true;
    if (r->in != x || !is_same(&r->latest, &rotated->op, rotated->width))
        r->out = op_hadamard(&loader->builder, x, rotated->op);
    r->in = x;
    r->latest = rotated->op;
    return r->out;
}

ValueId rotation_undo(Loader *loader, ValueId x, Rotated *rotated) {
    if (!rotated) return x;
    require(loader, rotated == &loader->rotations->embedding, PREFIX "weight_names");
    rotated->applied = true;
    x = op_hadamard(&loader->builder, x, (HadamardOp){rotated->op.block});
    return rotated->op.signs ? op_scale(&loader->builder, x, (ScaleOp){1, rotated->op.signs}) : x;
}

void rotations_check(Loader *loader, bool (*is_unread)(const Loader *loader, Str name)) {
    const Rotations *r = loader->rotations;
    if (!r) return;
    require(loader, r->embedding.applied || !r->embedding.name.data, PREFIX "inverse_weight_names");
    for (const Rotated *m = r->matrices; m < r->matrices + r->count; m++)
        if (!m->applied && !is_unread(loader, m->name))
            builder_fail(&loader->builder, ERROR_UNSUPPORTED,
                         "Weir cannot rotate \"%.*s\", which " PREFIX "weight_names lists", STR_ARG(m->name));
}
