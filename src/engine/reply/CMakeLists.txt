target_sources(weir PRIVATE constraint.c conversation.c generation.c logprobs.c reasoning.c voice.c)
