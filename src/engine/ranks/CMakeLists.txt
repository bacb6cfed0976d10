target_sources(weir PRIVATE assist.c division.c messages.c pieces.c relay.c split.c)
