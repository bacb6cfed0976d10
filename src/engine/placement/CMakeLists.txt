target_sources(weir PRIVATE cards.c choice.c describe.c estimate.c expert_tier.c explain.c gpu_tier.c layer_stream.c
                            locality.c pager.c plan.c probe.c records.c routes.c speed_trial.c words.c)
target_link_libraries(weir PRIVATE weir_tier)
