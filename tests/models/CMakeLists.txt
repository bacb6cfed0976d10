weir_test(test_views SOURCES ../device/fixture.c USES weir_program m)
