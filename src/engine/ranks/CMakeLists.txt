target_sources(weir PRIVATE assist.c division.c local.c messages.c pieces.c relay.c split.c)
