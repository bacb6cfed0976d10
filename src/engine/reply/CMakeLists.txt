target_sources(weir PRIVATE constraint.c conversation.c generation.c labels.c logprobs.c reasoning.c voice.c)
