weir_layer(program SOURCES builder.c layout.c profile.c program.c sources.c USES weir_checkpoint)
