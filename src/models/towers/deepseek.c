/* DeepSeek V4.1's tower: a gated transformer with two-axis rotary positions, then squares of nine patches. */
#include "base/size.h"
#include "models/towers/parts.h"

enum { SQUARE_SIDE = 3, LEAST_TOKENS = 4, MOST_TOKENS = 1 << 16 };

static ValueId layer(Mason *m, ValueId x, const RopeOp *rope) {
    Loader *loader = &m->loader;
    Builder *b = &loader->builder;
    uint32_t width = m->tower->width;
    Looking looking = {.rope = rope, .out = {"attn_out", "attn.wo"}};
    read_fused(m, (Module){"attn_qkv", "attn.wqkv"}, &looking);
    x = op_add(b, x, attend(m, rms_norm(m, x, (Module){"ln1", "norm1"}, width), &looking));
    ValueId h = rms_norm(m, x, (Module){"ln2", "norm2"}, width), halves[2];
    Linear both = loader->gguf ? (Linear){0} : module_linear(m, (Module){"", "mlp.w1"}, width, 2 * m->inner);
    for (uint32_t i = 0; i < 2; i++)
        halves[i] = loader->gguf ? through(m, h, (Module){i ? "ffn_up" : "ffn_gate", ""}, m->inner)
                                 : project(loader, h, linear_rows(loader, both, i * m->inner, m->inner));
    h = op_gate(b, halves[1], halves[0], ACTIVATION_SILU);
    return op_add(b, x, through(m, h, (Module){"ffn_down", "mlp.w2"}, width));
}

static void read_settings(Mason *m) {
    Loader *loader = &m->loader;
    Tower *t = m->tower;
    Key side = {"projector.scale_factor", "downsample_ratio"};
    read_shape(m, "num_hidden_layers", "num_attention_heads");
    if ((t->token_side = setting_size(loader, side, SQUARE_SIDE)) != SQUARE_SIDE)
        setting_refuse(loader, side);
    if (!m->asked_tokens)
        t->most_tokens = MIN(setting_size(loader, (Key){NULL, "max_image_tokens"}, 1024), MOST_TOKENS);
    t->most_tokens = MAX(t->most_tokens, LEAST_TOKENS);
    t->most_patches = t->most_tokens * NEIGHBOURS;
    t->image.pixels.least = setting_count(loader, (Key){"image_min_pixels", "min_pixels"});
    t->image.widest = setting_amount(loader, (Key){NULL, "max_wh_ratio"});
    if (m->text->lacks_image_biases)
        builder_fail(&loader->builder, ERROR_UNSUPPORTED,
                     "neither the model's file nor a local --mmproj gives it its routers' biases for images");
}

static const float *load_delimiters(Mason *m) {
    static const Module names[DELIMITERS] = {{"v.token_embd.img_start", "image_start"},
                                             {"v.image_newline", "image_newline"},
                                             {"v.token_embd.img_end", "image_end"}};
    size_t width = m->tower->out_width;
    float *rows = builder_alloc(&m->loader.builder, DELIMITERS * width, sizeof *rows);
    for (size_t i = 0; i < DELIMITERS; i++) {
        const float *row = module_floats(m, names[i], "", (uint32_t)width);
        if (row) memcpy(rows + i * width, row, width * sizeof *row);
    }
    return rows;
}

void build_deepseek_tower(Mason *m) {
    Tower *t = m->tower;
    read_settings(m);
    enter_scope(m, "v.", "vision.");
    ValueId x = embed_patches(m, (Stage){0}, (Module){"patch_embd", "patch_embed.proj"}, (Places){0});
    RopeOp rope = axial_rope(m, (Axial){t->width / m->heads, 10000, {BY_ROW, BY_COLUMN}});
    for (uint32_t i = 0; i < m->layers && enter_layer(m, "vision.blocks", i); i++) x = layer(m, x, &rope);
    enter_scope(m, "v.", "vision.");
    stage_end(m, rms_norm(m, x, (Module){"post_ln", "norm"}, t->width));

    enter_scope(m, "", "");
    x = stage_begin(m, (Stage){.gathers = GATHER_SQUARES, .by_channel = true, .span = 1},
                    size_product(&m->loader, NEIGHBOURS, t->width));
    t->delimiters = load_delimiters(m);
    stage_end(m, perceptron(m, x,
                            (Perceptron){{"mm.1", "aligner.w1"},
                                         {"mm.2", "aligner.w2"},
                                         t->out_width,
                                         t->out_width,
                                         ACTIVATION_GELU}));
}
