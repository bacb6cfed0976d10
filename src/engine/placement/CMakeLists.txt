target_sources(weir PRIVATE pager.c plan.c)
