weir_layer(program SOURCES builder.c channels.c draw.c fusion.c layout.c profile.c program.c share.c sources.c window.c
           USES weir_checkpoint m)
