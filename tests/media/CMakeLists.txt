weir_test_tool(media_tool USES weir_media)
weir_test_tool(seeing_tool USES weir weir_base)
