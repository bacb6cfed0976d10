weir_layer(protocol
    SOURCES chat_completions.c completions.c decisions.c embeddings.c failure.c field.c history.c listing.c media.c
            messages.c ollama.c ollama_read.c
            openai.c reply.c request.c responses.c responses_read.c settings.c tools.c wire.c
    USES weir weir_base m)
