weir_test(test_reply USES weir_text)
