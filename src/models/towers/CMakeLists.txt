target_sources(weir_models PRIVATE conformer.c deepseek.c gemma_hearing.c gemma_sight.c glm.c minicpm.c muse.c
                                   parakeet.c parts.c patches.c pixtral.c qwen.c radio.c tower.c)
