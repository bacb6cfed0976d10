weir_layer(draft SOURCES head.c length.c ngram.c USES weir_program m)
