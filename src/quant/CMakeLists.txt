weir_layer(quant SOURCES format.c USES weir_base)
