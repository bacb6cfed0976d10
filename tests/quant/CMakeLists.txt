weir_test_tool(quant_tool USES weir_quant)
