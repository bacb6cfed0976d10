weir_layer(decode SOURCES canvas.c loop_guard.c reply_grammar.c sampler.c spread.c USES weir_checkpoint weir_grammar weir_program weir_text)
