weir_layer(models
    SOURCES model.c settings.c tensors.c
            blocks/attention.c blocks/delta_net.c blocks/feed_forward.c blocks/pooling.c blocks/rope.c
            blocks/trunk.c
            bert.c hunyuan.c llama.c olmoe.c qwen2.c qwen3.c qwen35.c
    USES weir_program)
add_subdirectory(vision)
