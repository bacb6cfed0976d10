/* Where a tower for images begins and ends. */
#include <math.h>

#include "base/size.h"
#include "models/towers/parts.h"

enum { MOST_PATCH_SIDE = 64 };

static const Module REGISTERS = {"class_embd", "cls_token.token"};

/* GGUF has a tensor for each of a patch's two frames. */
static Matrix join_frames(Mason *m, Module patches) {
    Builder *b = &m->loader.builder;
    uint32_t inputs = tower_patch_values(m->tower), width = m->tower->width;
    Matrix halves[] = {module_matrix(m, patches, ".weight", inputs / 2, width),
                       module_matrix(m, patches, ".weight.1", inputs / 2, width)},
           joined = halves[0];
    if (halves[0].format != halves[1].format || format_traits(joined.format)->block_weights != 1)
        builder_fail(b, ERROR_BAD_MODEL, "the two halves of v.patch_embd are not floats of one type");
    joined.inputs = inputs;
    joined.offset = 0;
    char *bytes = builder_alloc(b, matrix_bytes(&joined), 1);
    if (!bytes) return joined;
    joined.file = m->tower->joined_patches =
        file_from_memory(joined.name, bytes, matrix_bytes(&joined), b->error);
    b->failed = !joined.file;
    size_t plane = matrix_row_bytes(&halves[0]) / 3;
    for (size_t i = 0; !m->loader.outline && !b->failed && i < matrix_bytes(&joined) / plane; i++) {
        const Matrix *half = &halves[i % 2];
        b->failed = !file_read(half->file, half->offset + i / 2 * plane, bytes + i * plane, plane, b->error);
    }
    return joined;
}

static ValueId add_share(Builder *b, ValueId x, ValueId row, ValueId input, uint32_t share) {
    return op_add(b, x, op_gate(b, row, op_slice(b, input, share, 1), ACTIVATION_NONE));
}

static ValueId add_places(Mason *m, ValueId x, ValueId input, Places places) {
    Builder *b = &m->loader.builder;
    const Tower *t = m->tower;
    uint32_t side = t->place_side;
    Matrix table = module_matrix(m, places.module, places.suffix, t->width, side * side);
    for (uint32_t i = 0; i < CORNERS; i++)
        x = add_share(b, x, op_embed_tokens(b, table, i / 2 * side + i % 2), input,
                      tower_patch_values(t) + i);
    return x;
}

ValueId embed_patches(Mason *m, Stage how, Module patches, Places places) {
    Builder *b = &m->loader.builder;
    Tower *t = m->tower;
    if (t->patch_side > MOST_PATCH_SIDE)
        builder_fail(b, ERROR_BAD_MODEL, "it has patches of %u pixels", t->patch_side);
    if (b->failed) return 0;
    uint32_t values = tower_patch_values(t), side = 0;
    if (places.suffix)
        side = (uint32_t)sqrt(module_values(m, places.module, places.suffix) / (double)t->width);
    t->place_side = places.suffix ? MAX(side, 2) : 0;
    t->stretch = places.stretch;
    t->registers = module_values(m, REGISTERS, "") / t->width;

    /* A convolution whose stride is its size is a projection. */
    Matrix matrix = m->loader.gguf && t->frames == 2 ? join_frames(m, patches)
                                                     : module_matrix(m, patches, ".weight", values, t->width);
    const float *bias =
        module_tensor(m, patches, ".bias") ? module_floats(m, patches, ".bias", t->width) : NULL;
    ValueId input = stage_begin(m, how, tower_patch_row(t));
    ValueId x =
        op_project(b, tower_patch_row(t) > values ? op_slice(b, input, 0, values) : input, matrix, bias);
    if (t->place_side) x = add_places(m, x, input, places);
    if (!t->registers) return x;
    ValueId registers = op_lookup(b, module_matrix(m, REGISTERS, "", t->width, t->registers), 0);
    return add_share(b, x, registers, input, tower_patch_row(t) - 1);
}

ValueId merge_patches(Mason *m, ValueId x, bool by_channel) {
    Builder *b = &m->loader.builder;
    uint32_t width = width_of(m, x);
    x = op_select_runs(b, x, MERGED_ROWS);
    if (!by_channel) return x;
    ValueId pairs[2];
    for (uint32_t i = 0; i < 2; i++) {
        ValueId left = op_slice(b, x, 2 * i * width, width);
        pairs[i] = op_join(b, left, op_slice(b, x, (2 * i + 1) * width, width), width);
    }
    return op_join(b, pairs[0], pairs[1], width);
}

void read_merging(Mason *m, const Json *side) {
    Tower *t = m->tower;
    t->token_side = 2;
    t->most_patches = t->most_tokens * MERGED_ROWS;
    if (json_number(side, 2) != 2)
        builder_fail(&m->loader.builder, ERROR_UNSUPPORTED, "it merges its patches %g x %g, and not 2 x 2",
                     json_number(side, 2), json_number(side, 2));
}
