#include "checkpoint/onnx/names.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"

enum { MOST_LAYERS = 1000 };

static const Dialect dialects[] = {
    {"llama"},
    {"mistral"},
    {"ministral3"},
    {"ernie4_5"},
    {"hunyuan_v1_dense"},
    {"granitemoehybrid"},
    {"granite"},
    {"qwen2"},
    {"qwen3"},
    {"qwen3_moe"},
    {"qwen3_vl"},
    {"qwen3_5"},
    {"qwen3_5_moe", .mlp_is_shared = true},
    {"lfm2"},
    {"lfm2_moe"},
    {"gemma4", .is_gemma = true},
    {"gemma4_unified", .is_gemma = true},
    {"gpt_oss", .experts_biased = true},
};

const Dialect *onnx_dialect(const Json *settings) {
    const Json *text = json_get(settings, "text_config");
    Str type = json_str(json_get(text ? text : settings, "model_type"));
    if (str_ends(type, STR("_text"))) type.size -= strlen("_text");
    for (size_t i = 0; i < COUNT_OF(dialects); i++)
        if (str_is(type, dialects[i].model_type)) return &dialects[i];
    return NULL;
}

/* Exporters name a weight after its module or after its node's path, and quantisers add endings. So a name is
 * compared by its start, with underscores between its words and without a leading "model". A '*' stands for
 * any text. */
typedef struct Row {
    const char *start;
    Part part;
    const char *name;
} Row;

static const Row outside_layers[] = {
    {"embed_tokens_per_layer_*weight", PART_LAYER_EMBEDDINGS, "model.embed_tokens_per_layer.weight"},
    {"embed_tokens_*weight", PART_EMBEDDING, "model.embed_tokens.weight"},
    {"lm_head_*weight", PART_HEAD, "lm_head.weight"},
    {"per_layer_projection_MatMul*weight", PART_UNTRACED, "model.per_layer_model_projection.weight"},
    {"per_layer_projection_norm_weight", PART_VECTOR, "model.per_layer_projection_norm.weight"},
    {"layers_*_final_norm_layernorm_weight", PART_VECTOR, "model.norm.weight"},
    {"cos_cache", PART_ROPE_TABLE, ""},
    {"sin_cache", PART_ROPE_TABLE, ""},
    {"inv_freq", PART_ROPE_TABLE, ""},
    {0},
};

static const Row in_layers[] = {
    {"input_layernorm_weight", PART_VECTOR, "input_layernorm.weight"},
    {"operator_layernorm_weight", PART_VECTOR, "input_layernorm.weight"},
    {"post_attention_layernorm_weight", PART_VECTOR, "post_attention_layernorm.weight"},
    {"ffn_layernorm_weight", PART_VECTOR, "post_attention_layernorm.weight"},
    {"pre_feedforward_layernorm_weight", PART_VECTOR, "pre_feedforward_layernorm.weight"},
    {"pre_feedforward_layernorm_2_weight", PART_VECTOR, "pre_feedforward_layernorm_2.weight"},
    {"post_feedforward_layernorm_weight", PART_VECTOR, "post_feedforward_layernorm.weight"},
    {"post_feedforward_layernorm_1_weight", PART_VECTOR, "post_feedforward_layernorm_1.weight"},
    {"post_feedforward_layernorm_2_weight", PART_VECTOR, "post_feedforward_layernorm_2.weight"},
    {"post_per_layer_input_norm_weight", PART_VECTOR, "post_per_layer_input_norm.weight"},
    {"per_layer_per_layer_input_gate_*weight", PART_UNTRACED, "per_layer_input_gate.weight"},
    {"per_layer_per_layer_projection_*weight", PART_MATRIX, "per_layer_projection.weight"},
    {"layer_scalar", PART_FACTOR, "layer_scalar"},

    {"attn_q_norm_layernorm_weight", PART_VECTOR, "self_attn.q_norm.weight"},
    {"attn_k_norm_layernorm_weight", PART_VECTOR, "self_attn.k_norm.weight"},
    {"attn_qkv_proj_MatMul*weight", PART_QKV, "self_attn.?_proj.weight"},
    {"attn_q_proj_MatMul*weight", PART_MATRIX, "self_attn.q_proj.weight"},
    {"attn_k_proj_MatMul*weight", PART_MATRIX, "self_attn.k_proj.weight"},
    {"attn_v_proj_MatMul*weight", PART_MATRIX, "self_attn.v_proj.weight"},
    {"attn_o_proj_MatMul*weight", PART_MATRIX, "self_attn.o_proj.weight"},
    {"attn_qkv_proj_Add_bias", PART_QKV, "self_attn.?_proj.bias"},
    {"attn_q_proj_Add_bias", PART_VECTOR, "self_attn.q_proj.bias"},
    {"attn_k_proj_Add_bias", PART_VECTOR, "self_attn.k_proj.bias"},
    {"attn_v_proj_Add_bias", PART_VECTOR, "self_attn.v_proj.bias"},
    {"attn_o_proj_Add_bias", PART_VECTOR, "self_attn.o_proj.bias"},
    {"attn_sinks", PART_VECTOR, "self_attn.sinks"},

    {"mlp_gate_up_proj_MatMul*weight", PART_GATE_UP, "mlp.?_proj.weight"},
    {"mlp_gate_proj_MatMul*weight", PART_MATRIX, "mlp.gate_proj.weight"},
    {"mlp_up_proj_MatMul*weight", PART_MATRIX, "mlp.up_proj.weight"},
    {"mlp_down_proj_MatMul*weight", PART_MATRIX, "mlp.down_proj.weight"},

    {"moe_router_MatMul*weight", PART_MATRIX, "mlp.gate.weight"},
    {"moe_router_Add_bias", PART_VECTOR, "mlp.gate.bias"},
    {"moe_router_scale", PART_ROUTER_SCALE, "router.scale"},
    {"moe_expert_bias", PART_VECTOR, "mlp.gate.e_score_correction_bias"},
    {"moe_experts_gate_up_proj_bias", PART_EXPERT_BIAS, "mlp.experts.gate_up_proj_bias"},
    {"moe_experts_down_proj_bias", PART_EXPERT_BIAS, "mlp.experts.down_proj_bias"},
    {"moe_experts_gate_up_proj_*weight", PART_EXPERTS, "mlp.experts.gate_up_proj"},
    {"moe_experts_down_proj_*weight", PART_EXPERTS, "mlp.experts.down_proj"},
    {"shared_expert_gate_MatMul*weight", PART_MATRIX, "mlp.shared_expert_gate.weight"},

    {"conv_in_proj_MatMul*weight", PART_MATRIX, "conv.in_proj.weight"},
    {"conv_out_proj_MatMul*weight", PART_CONV_OUT, "conv.out_proj.weight"},
    {"conv_conv_weight", PART_VECTOR, "conv.conv.weight"},
    {0},
};

/* After "linear_attn" or "gdn". */
static const Row in_delta_rules[] = {
    {"qkv_proj_MatMul*weight", PART_MATRIX, "in_proj_qkv.weight"},
    {"z_proj_MatMul*weight", PART_MATRIX, "in_proj_z.weight"},
    {"a_proj_MatMul*weight", PART_MATRIX, "in_proj_a.weight"},
    {"b_proj_MatMul*weight", PART_MATRIX, "in_proj_b.weight"},
    {"in_proj_qkv_MatMul*weight", PART_MATRIX, "in_proj_qkv.weight"},
    {"in_proj_z_MatMul*weight", PART_MATRIX, "in_proj_z.weight"},
    {"in_proj_a_MatMul*weight", PART_MATRIX, "in_proj_a.weight"},
    {"in_proj_b_MatMul*weight", PART_MATRIX, "in_proj_b.weight"},
    {"out_proj_MatMul*weight", PART_MATRIX, "out_proj.weight"},
    {"conv1d_weight", PART_VECTOR, "conv1d.weight"},
    {"conv1d_bias", PART_ZEROS, ""},
    {"dt_bias", PART_VECTOR, "dt_bias"},
    {"neg_exp_A", PART_DECAY, "A_log"},
    {"A_neg_exp", PART_DECAY, "A_log"},
    {"norm_weight", PART_VECTOR, "norm.weight"},
    {0},
};

static const Row tower_outside_layers[] = {
    {"embeddings_patch_embed_weight", PART_UNTRACED, "patch_embed.proj.weight"},
    {"embeddings_patch_embed_Add_bias", PART_VECTOR, "patch_embed.proj.bias"},
    {"pos_embed_weight", PART_PLACES, "pos_embed.weight"},
    {"layers_merger_merger_norm_layernorm_weight", PART_VECTOR, "merger.norm.weight"},
    {"layers_merger_merger_norm_layernorm_bias", PART_VECTOR, "merger.norm.bias"},
    {"merger_linear1_MatMul_weight", PART_UNTRACED, "merger.linear_fc1.weight"},
    {"merger_linear1_Add_bias", PART_VECTOR, "merger.linear_fc1.bias"},
    {"merger_linear2_MatMul_weight", PART_UNTRACED, "merger.linear_fc2.weight"},
    {"merger_linear2_Add_bias", PART_VECTOR, "merger.linear_fc2.bias"},
    {"vision_inv_freq", PART_ROPE_TABLE, ""},
    {0},
};

static const Row tower_layers[] = {
    {"norm1_layernorm_weight", PART_VECTOR, "norm1.weight"},
    {"norm1_layernorm_bias", PART_VECTOR, "norm1.bias"},
    {"norm2_layernorm_weight", PART_VECTOR, "norm2.weight"},
    {"norm2_layernorm_bias", PART_VECTOR, "norm2.bias"},
    {"attn_qkv_MatMul_weight", PART_UNTRACED, "attn.qkv.weight"},
    {"attn_qkv_Add_bias", PART_VECTOR, "attn.qkv.bias"},
    {"attn_proj_MatMul_weight", PART_UNTRACED, "attn.proj.weight"},
    {"attn_proj_Add_bias", PART_VECTOR, "attn.proj.bias"},
    {"mlp_linear_fc1_MatMul_weight", PART_UNTRACED, "mlp.linear_fc1.weight"},
    {"mlp_linear_fc1_Add_bias", PART_VECTOR, "mlp.linear_fc1.bias"},
    {"mlp_linear_fc2_MatMul_weight", PART_UNTRACED, "mlp.linear_fc2.weight"},
    {"mlp_linear_fc2_Add_bias", PART_VECTOR, "mlp.linear_fc2.bias"},
    {0},
};

typedef struct Plain {
    char text[160];
} Plain;

/* Moves on, if the text starts so. */
static bool skip(const char **text, const char *start) {
    bool starts = strncmp(*text, start, strlen(start)) == 0;
    if (starts) *text += strlen(start);
    return starts;
}

static const char *plain_name(Str initialiser, Plain *plain) {
    snprintf(plain->text, sizeof plain->text, "%.*s", STR_ARG(initialiser));
    for (char *mark = plain->text; (mark = strpbrk(mark, "./"));) *mark = '_';
    const char *rest = plain->text + (plain->text[0] == '_');
    skip(&rest, "model_");
    return rest;
}

static bool skip_layer(const char **text, uint32_t *layer) {
    char *end;
    if (!skip(text, "layers_")) return false;
    unsigned long number = strtoul(*text, &end, 10);
    if (end == *text || *end != '_' || number >= MOST_LAYERS) return false;
    *layer = (uint32_t)number;
    *text = end + 1;
    return true;
}

static const Row *match(const Row *row, const char *name) {
    for (; row->start; row++) {
        size_t head = strcspn(row->start, "*");
        if (strncmp(name, row->start, head) == 0 &&
            (!row->start[head] || strstr(name + head, row->start + head + 1)))
            break;
    }
    return row;
}

Named onnx_name(const Dialect *dialect, Str initialiser) {
    Plain plain;
    const char *rest = plain_name(initialiser, &plain), *module = "";
    const Row *row = match(outside_layers, rest);
    Named named = {row->part};
    if (row->part) snprintf(named.name, sizeof named.name, "%s", row->name);
    if (row->part || !skip_layer(&rest, &named.layer)) return named;
    if (skip(&rest, "linear_attn_") || skip(&rest, "gdn_")) module = "linear_attn.";
    row = match(*module ? in_delta_rules : in_layers, rest);
    if (!(named.part = row->part)) return named;
    const char *name = row->name;
    if (dialect && dialect->mlp_is_shared && skip(&rest, "mlp_") && skip(&name, "mlp."))
        module = "mlp.shared_expert.";
    snprintf(named.name, sizeof named.name, "model.layers.%u.%s%s", named.layer, module, name);
    return named;
}

Named onnx_tower_name(Str initialiser) {
    Plain plain;
    const char *rest = plain_name(initialiser, &plain);
    const Row *row = match(tower_outside_layers, rest);
    Named named = {row->part};
    if (row->part)
        snprintf(named.name, sizeof named.name, "model.visual.%s", row->name);
    else if (skip_layer(&rest, &named.layer) && (named.part = (row = match(tower_layers, rest))->part))
        snprintf(named.name, sizeof named.name, "model.visual.blocks.%u.%s", named.layer, row->name);
    return named;
}
