target_sources(weir PRIVATE conversation.c generation.c logprobs.c reasoning.c voice.c)
