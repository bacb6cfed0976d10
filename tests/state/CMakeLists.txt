weir_test(test_cache SOURCES toy.c USES weir_state)
weir_test(test_cache_file SOURCES toy.c USES weir_state)
