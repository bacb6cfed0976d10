weir_layer(state SOURCES sequence.c USES weir_device)
