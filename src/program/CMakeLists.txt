weir_layer(program SOURCES builder.c layout.c program.c USES weir_checkpoint)
