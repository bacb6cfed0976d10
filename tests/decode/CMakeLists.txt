weir_test_tool(sampler_tool USES weir_decode weir_device)
