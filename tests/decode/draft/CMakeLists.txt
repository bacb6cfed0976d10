weir_test(test_draft USES weir_draft m)
