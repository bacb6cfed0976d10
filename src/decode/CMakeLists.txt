weir_layer(decode SOURCES loop_guard.c reply_grammar.c sampler.c spread.c USES weir_grammar weir_program weir_text)
