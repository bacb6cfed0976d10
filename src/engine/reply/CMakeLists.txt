target_sources(weir PRIVATE conversation.c generation.c voice.c)
