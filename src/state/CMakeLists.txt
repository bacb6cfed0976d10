weir_layer(state SOURCES cache.c checksum.c persist.c records.c sequence.c tiers.c USES weir_device)
