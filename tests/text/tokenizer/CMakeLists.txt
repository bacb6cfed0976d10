weir_test(test_tokenizer USES weir_tokenizer)
weir_test_tool(tokenizer_tool USES weir_tokenizer)
