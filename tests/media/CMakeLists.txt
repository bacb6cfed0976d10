weir_test_tool(media_tool USES weir_media)
