weir_layer(models
    SOURCES encoding.c experts.c model.c rotation.c settings.c tensors.c
            blocks/attention.c blocks/delta_net.c blocks/feed_forward.c blocks/latent_attention.c blocks/mamba.c
            blocks/mixture.c blocks/pooling.c blocks/rope.c blocks/short_conv.c blocks/trunk.c
            draft/dflash.c draft/mtp.c draft/parts.c
            bailingmoe2.c bert.c cohere2moe.c deepseek2.c ernie.c flint.c gemma4.c gpt_oss.c granite.c hunyuan.c lfm2.c llama.c
            mellum.c mistral3.c muse_glimmer.c nemotron_h.c olmoe.c qwen2.c qwen3.c qwen35.c qwen3vl.c
    USES weir_program)
add_subdirectory(towers)
