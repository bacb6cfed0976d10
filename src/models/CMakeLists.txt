weir_layer(models
    SOURCES encoding.c experts.c model.c rotation.c settings.c tensors.c
            blocks/attention.c blocks/channel_delta.c blocks/delta_net.c
            blocks/engram.c blocks/engram_hash.c
            blocks/feed_forward.c blocks/indexer.c blocks/latent_attention.c blocks/mamba.c blocks/mixture.c
            blocks/narrow_attention.c blocks/ngrams.c blocks/own_compression.c
            blocks/pooling.c blocks/rope.c blocks/shared_compression.c
            blocks/short_conv.c blocks/streams.c blocks/trunk.c
            draft/dflash.c draft/dspark.c draft/mtp.c draft/parts.c
            bailingmoe2.c bailingmoe3.c bert.c cohere2moe.c deepseek2.c deepseek4.c ernie.c flint.c gemma4.c glm5_next.c
            gpt_oss.c granite.c hunyuan.c lfm2.c llama.c mellum.c mistral3.c muse_glimmer.c nemotron_h.c olmoe.c
            qwen2.c qwen3.c qwen35.c qwen3vl.c qwen4exp.c
    USES weir_program)
add_subdirectory(towers)
