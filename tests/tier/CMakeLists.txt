weir_test(test_tier USES weir_tier)
weir_test_tool(replay_tool USES weir_tier)
weir_test_tool(shrink_tool USES weir weir_base)
