weir_test_tool(replay_tool USES weir_tier)
