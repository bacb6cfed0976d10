weir_test_tool(json_tool USES weir_base)
