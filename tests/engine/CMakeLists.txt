weir_test_tool(sessions_tool USES weir weir_base)
