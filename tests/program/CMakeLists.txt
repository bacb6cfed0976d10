weir_test(test_layout USES weir_program)
