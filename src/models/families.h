/* Every family, by the name of its Family less "_family". */
#pragma once

#include "models/model.h"

// clang-format off
#define FAMILIES(X) \
    X(bailingmoe2) \
    X(bailingmoe3) \
    X(bert) \
    X(cohere2moe) \
    X(deepseek2) \
    X(deepseek4) \
    X(deepseek41) \
    X(diffusion_gemma) \
    X(diffusion_gemma_respelled) \
    X(ernie) \
    X(ernie_moe) \
    X(flint) \
    X(gemma4) \
    X(glm5_next) \
    X(glm5next) \
    X(glm_dsa) \
    X(gpt_oss) \
    X(granite) \
    X(granite_hybrid) \
    X(hunyuan_dense) \
    X(lfm2) \
    X(lfm2moe) \
    X(llama) \
    X(mellum) \
    X(mistral3) \
    X(muse_glimmer) \
    X(nemotron_h) \
    X(nemotron_h_moe) \
    X(olmoe) \
    X(qwen2) \
    X(qwen3) \
    X(qwen35) \
    X(qwen35moe) \
    X(qwen3_masked) \
    X(qwen3moe) \
    X(qwen3next) \
    X(qwen3vl) \
    X(qwen3vlmoe) \
    X(qwen4exp)
// clang-format on

#define DECLARE_FAMILY(name) extern const Family name##_family;
FAMILIES(DECLARE_FAMILY)
