weir_test_tool(grammar_tool USES weir_grammar)
