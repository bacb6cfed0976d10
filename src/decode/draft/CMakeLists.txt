weir_layer(draft SOURCES length.c ngram.c USES weir_base m)
