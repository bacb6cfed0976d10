target_sources(weir_models PRIVATE minicpm.c parts.c qwen.c tower.c)
