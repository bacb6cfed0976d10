weir_layer(protocol SOURCES chat_completions.c USES weir weir_base)
