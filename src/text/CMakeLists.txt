weir_layer(text SOURCES chat.c conversation.c reply.c USES weir_jinja weir_tokenizer)
