weir_layer(tier SOURCES frames.c popularity.c popularity_file.c readers.c trial.c USES weir_program)
