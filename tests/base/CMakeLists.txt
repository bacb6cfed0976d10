weir_test_tool(json_tool USES weir_base)
weir_test(test_team USES weir_base)
