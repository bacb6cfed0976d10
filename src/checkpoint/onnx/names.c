#include "checkpoint/onnx/names.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"
#include "checkpoint/onnx/graph.h"

#define CONVS "CausalConvWithState|Conv"

/* Some quantisers turn dots into underscores and all add an ending, so names are compared by their starts,
 * with underscores. */
typedef struct Row {
    const char *start;
    Part part;
    const char *name, *lfm2_name, *readers;
} Row;

static const Row outside_layers[] = {
    {"model_embed_tokens_weight", PART_EMBEDDING, "model.embed_tokens.weight"},
    {"lm_head_MatMul_weight", PART_HEAD, "lm_head.weight"},
    {"cos_cache", PART_ROPE_TABLE, ""},
    {"sin_cache", PART_ROPE_TABLE, ""},
};

static const Row final_norm = {"final_norm_layernorm_weight", PART_NORM, "model.norm.weight",
                               "model.embedding_norm.weight", NORMS};

static const Row in_layers[] = {
    {"input_layernorm_weight", PART_NORM, "input_layernorm.weight", NULL, NORMS},
    {"post_attention_layernorm_weight", PART_NORM, "post_attention_layernorm.weight", NULL, NORMS},
    {"operator_layernorm_weight", PART_NORM, "operator_norm.weight", NULL, NORMS},
    {"ffn_layernorm_weight", PART_NORM, "ffn_norm.weight", NULL, NORMS},
    {"attn_q_norm_layernorm_weight", PART_NORM, "self_attn.q_norm.weight", "self_attn.q_layernorm.weight",
     NORMS},
    {"attn_k_norm_layernorm_weight", PART_NORM, "self_attn.k_norm.weight", "self_attn.k_layernorm.weight",
     NORMS},
    {"attn_qkv_proj_MatMul", PART_MATRIX, "self_attn.?_proj.weight"},
    {"attn_q_proj_MatMul", PART_MATRIX, "self_attn.q_proj.weight"},
    {"attn_k_proj_MatMul", PART_MATRIX, "self_attn.k_proj.weight"},
    {"attn_v_proj_MatMul", PART_MATRIX, "self_attn.v_proj.weight"},
    {"attn_o_proj_MatMul", PART_MATRIX, "self_attn.o_proj.weight", "self_attn.out_proj.weight"},
    {"attn_qkv_proj_Add_bias", PART_VECTOR, "self_attn.?_proj.bias", NULL, "Add|MatMulNBits"},
    {"attn_q_proj_Add_bias", PART_VECTOR, "self_attn.q_proj.bias", NULL, "Add|MatMulNBits"},
    {"attn_k_proj_Add_bias", PART_VECTOR, "self_attn.k_proj.bias", NULL, "Add|MatMulNBits"},
    {"attn_v_proj_Add_bias", PART_VECTOR, "self_attn.v_proj.bias", NULL, "Add|MatMulNBits"},
    {"mlp_gate_proj_MatMul", PART_MATRIX, "mlp.gate_proj.weight", "feed_forward.w1.weight"},
    {"mlp_up_proj_MatMul", PART_MATRIX, "mlp.up_proj.weight", "feed_forward.w3.weight"},
    {"mlp_down_proj_MatMul", PART_MATRIX, "mlp.down_proj.weight", "feed_forward.w2.weight"},
    {"conv_in_proj_MatMul", PART_MATRIX, "conv.in_proj.weight"},
    {"conv_out_proj_MatMul", PART_CONV_OUT, "conv.out_proj.weight"},
    {"conv_conv_weight", PART_VECTOR, "conv.conv.weight", NULL, CONVS},
    {"linear_attn_qkv_proj_MatMul", PART_MATRIX, "linear_attn.in_proj_qkv.weight"},
    {"linear_attn_z_proj_MatMul", PART_MATRIX, "linear_attn.in_proj_z.weight"},
    {"linear_attn_a_proj_MatMul", PART_MATRIX, "linear_attn.in_proj_a.weight"},
    {"linear_attn_b_proj_MatMul", PART_MATRIX, "linear_attn.in_proj_b.weight"},
    {"linear_attn_out_proj_MatMul", PART_MATRIX, "linear_attn.out_proj.weight"},
    {"linear_attn_conv1d_weight", PART_VECTOR, "linear_attn.conv1d.weight", NULL, CONVS},
    {"linear_attn_conv1d_bias", PART_ZEROS, "", NULL, CONVS},
    {"linear_attn_dt_bias", PART_VECTOR, "linear_attn.dt_bias", NULL, "LinearAttentionGate|Add"},
    {"linear_attn_neg_exp_A", PART_DECAY, "linear_attn.A_log", NULL, "LinearAttentionGate|Mul"},
    {"linear_attn_norm_weight", PART_VECTOR, "linear_attn.norm.weight", NULL, "GatedRMSNorm|" NORMS},
};

static Named match(const Row *rows, size_t count, const char *name, const char *prefix, bool is_lfm2) {
    Named named = {PART_UNKNOWN};
    for (const Row *row = rows; row < rows + count; row++) {
        if (!str_starts(str_from(name), str_from(row->start))) continue;
        named = (Named){row->part, .readers = row->readers};
        snprintf(named.name, sizeof named.name, "%s%s", prefix,
                 is_lfm2 && row->lfm2_name ? row->lfm2_name : row->name);
    }
    return named;
}

Named onnx_name(Str initialiser, bool is_lfm2) {
    char plain[128], prefix[40], *rest;
    snprintf(plain, sizeof plain, "%.*s", STR_ARG(initialiser));
    for (char *dot = plain; (dot = strchr(dot, '.'));) *dot = '_';
    Str layers = STR("model_layers_");
    if (!str_starts(str_from(plain), layers))
        return match(outside_layers, COUNT_OF(outside_layers), plain, "", is_lfm2);
    snprintf(prefix, sizeof prefix, "model.layers.%lu.", strtoul(plain + layers.size, &rest, 10));
    rest += *rest == '_';
    Named last = match(&final_norm, 1, rest, "", is_lfm2);
    return last.part ? last : match(in_layers, COUNT_OF(in_layers), rest, prefix, is_lfm2);
}
