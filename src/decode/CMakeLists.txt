weir_layer(decode SOURCES loop_guard.c sampler.c USES weir_program)
