weir_layer(checkpoint
    SOURCES checkpoint.c gguf_reader.c gguf_writer.c joined.c matrix.c quantised.c safetensors.c second_scale.c views.c
    USES weir_quant)
