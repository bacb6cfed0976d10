weir_layer(program SOURCES builder.c draw.c layout.c profile.c program.c sources.c window.c USES weir_checkpoint m)
