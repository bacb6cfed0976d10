/* The matrices that would expand a token's latent vector are applied on the other side instead: the keys' to
 * each query, and the values' to each head's result. All heads then attend to the one cached vector. */
#include <math.h>

#include "checkpoint/views.h"
#include "models/blocks/blocks.h"

LatentAttention latent_attention_read(const Trunk *trunk) {
    Loader *loader = trunk->loader;
    export_refuse(loader, "a folder's latent attention");
    LatentAttention a = {.epsilon = 1e-6f}; /* whatever the other norms have, as in transformers */
    a.heads = setting_size(loader, (Key){"attention.head_count", "num_attention_heads"}, REQUIRED);
    a.q_rank = setting_count(loader, (Key){"attention.q_lora_rank", "q_lora_rank"});
    a.rank = setting_size(loader, (Key){"attention.kv_lora_rank", "kv_lora_rank"}, REQUIRED);
    a.turning_width = setting_count(loader, (Key){"rope.dimension_count", "qk_rope_head_dim"});
    a.value_width = setting_size(loader, (Key){"attention.value_length_mla", "v_head_dim"}, REQUIRED);
    /* GGUF gives the width of a whole key. */
    Key still = {"attention.key_length_mla", "qk_nope_head_dim"};
    uint32_t stated = setting_size(loader, still, REQUIRED), counted = loader->gguf ? a.turning_width : 0;
    if (stated <= counted) setting_refuse(loader, still);
    a.still_width = stated > counted ? stated - counted : 1;
    bool adjacent = setting_flag(loader, (Key){NULL, "rope_interleave"}, true);
    a.rope = rope_read(loader,
                       (RopeStyle){.none = !a.turning_width,
                                   .pairing = adjacent ? PAIRING_ADJACENT : PAIRING_HALVES,
                                   .yarn_in_scores = true},
                       a.turning_width);
    a.op.heads = a.heads;
    a.op.scale = rope_score_factor(loader) / sqrtf((float)(a.still_width + a.turning_width));
    return a;
}

typedef struct Expansion {
    Matrix keys, values; /* the first transposed for each head */
} Expansion;

/* A folder has both in one matrix, a head at a time. */
static Expansion load_expansion(Loader *loader, const LatentAttention *a) {
    if (loader->gguf) {
        Matrix keys = load_stack(loader, (Weight){"attn_k_b"}, ".weight", a->still_width, a->rank, a->heads);
        return (Expansion){
            keys, load_stack(loader, (Weight){"attn_v_b"}, ".weight", a->rank, a->value_width, a->heads)};
    }
    Builder *b = &loader->builder;
    uint32_t each = a->still_width + a->value_width, values = size_product(loader, a->heads, a->value_width);
    Linear both = {load_stack(loader, (Weight){NULL, "self_attn.kv_b_proj"}, ".weight", a->rank,
                              size_product(loader, a->heads, each), 1)};
    size_product(loader, a->heads, a->rank);
    Matrix *heads = builder_alloc(b, a->heads, sizeof *heads);
    if (!heads) return (Expansion){0};
    for (uint32_t i = 0; i < a->heads; i++) {
        Matrix own = linear_rows(loader, both, i * each, a->still_width).matrix;
        heads[i] = checked_view(loader, view_transposed(&b->program.arena, &own, 0, 1));
    }
    return (Expansion){checked_view(loader, view_stacked(&b->program.arena, heads, a->heads)),
                       linear_part(loader, both, a->still_width, values, a->value_width, each).matrix};
}

static ValueId latent_norm(Loader *loader, const LatentAttention *a, ValueId x, Weight weight,
                           uint32_t width) {
    return op_norm(&loader->builder, x, (NormOp){width, a->epsilon, load_vector(loader, weight, width, 1)});
}

ValueId latent_query_source(const Trunk *trunk, const LatentAttention *a, ValueId x) {
    Loader *loader = trunk->loader;
    if (!a->q_rank) return x;
    x = project(loader, x,
                load_linear(loader, (Weight){"attn_q_a", "self_attn.q_a_proj"}, trunk->width, a->q_rank));
    return latent_norm(loader, a, x, (Weight){"attn_q_a_norm.weight", "self_attn.q_a_layernorm.weight"},
                       a->q_rank);
}

/* The value is the start of the key. */
typedef struct Entry {
    ValueId key, value;
} Entry;

static Entry make_entry(const Trunk *trunk, const LatentAttention *a, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    Linear to_kv = load_linear(loader, (Weight){"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
                               trunk->width, a->rank + a->turning_width);
    ValueId latent = project(loader, x, linear_rows(loader, to_kv, 0, a->rank));
    ValueId turning =
        a->turning_width ? project(loader, x, linear_rows(loader, to_kv, a->rank, a->turning_width)) : 0;
    latent = latent_norm(loader, a, latent,
                         (Weight){"attn_kv_a_norm.weight", "self_attn.kv_a_layernorm.weight"}, a->rank);
    return (Entry){turning ? op_join(b, latent, op_rope(b, turning, a->rope), 1) : latent, latent};
}

static ValueId make_queries(const Trunk *trunk, const LatentAttention *a, ValueId source, Matrix keys) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t head = a->still_width + a->turning_width, queries = size_product(loader, a->heads, head);
    Linear to_q = a->q_rank
                      ? load_linear(loader, (Weight){"attn_q_b", "self_attn.q_b_proj"}, a->q_rank, queries)
                      : load_linear(loader, (Weight){"attn_q", "self_attn.q_proj"}, trunk->width, queries);
    if (b->failed) return 0;
    ValueId q = project(loader, source,
                        linear_part(loader, to_q, 0, a->heads * a->still_width, a->still_width, head));
    if (!a->turning_width) return op_project_parts(b, q, keys, a->heads);
    ValueId turning = project(
        loader, source,
        linear_part(loader, to_q, a->still_width, a->heads * a->turning_width, a->turning_width, head));
    q = op_project_parts(b, q, keys, a->heads);
    return op_join(b, q, op_rope(b, turning, a->rope), a->heads);
}

static ValueId attend(Builder *b, const LatentAttention *a, ValueId q, Entry entry, Choice choice) {
    if (a->resumes) return op_resumed_attention(b, q, entry.key, entry.value, a->op);
    if (!choice.picks) return op_attention(b, q, entry.key, entry.value, 1, a->op);
    uint32_t state = op_keep(b, entry.key, 1);
    return op_sparse(b, q, choice.picks,
                     (SparseOp){a->heads, 1, a->rank, 0, a->op.scale, state, choice.span, NO_STATE});
}

ValueId latent_attention_from(const Trunk *trunk, const LatentAttention *a, ValueId x, ValueId source,
                              Choice choice) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    Entry entry = make_entry(trunk, a, x);
    Expansion expansion = load_expansion(loader, a);
    ValueId mixed = attend(b, a, make_queries(trunk, a, source, expansion.keys), entry, choice);
    mixed = op_project_parts(b, mixed, expansion.values, a->heads);
    if (a->gated) {
        Linear to_gate =
            load_linear(loader, (Weight){"attn_gate", "self_attn.g_proj"}, trunk->width, a->heads);
        mixed = op_gate(b, mixed, project(loader, x, to_gate), ACTIVATION_SIGMOID);
    }
    return project(loader, mixed,
                   load_linear(loader, (Weight){"attn_output", "self_attn.dense|self_attn.o_proj"},
                               expansion.values.outputs, trunk->width));
}

ValueId latent_attention_block(const Trunk *trunk, const LatentAttention *a, ValueId x) {
    return latent_attention_from(trunk, a, x, latent_query_source(trunk, a, x), (Choice){0});
}

void latent_attention_remember(const Trunk *trunk, LatentAttention *a, ValueId x) {
    Entry entry = make_entry(trunk, a, x);
    a->resumes = true;
    a->op.state = attention_store(&trunk->loader->builder, entry.key, entry.value, 1);
}
