weir_layer(decode SOURCES sampler.c USES weir_program)
