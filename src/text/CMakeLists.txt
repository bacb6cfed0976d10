weir_layer(text
    SOURCES chat.c conversation.c fit.c probe.c render.c
            reply/arguments.c reply/call.c reply/events.c reply/format.c reply/json_scan.c reply/markup.c
            reply/notation.c reply/reply.c
            reply/signature.c
    USES weir_jinja weir_media weir_tokenizer)
