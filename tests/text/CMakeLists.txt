weir_test_tool(reply_tool USES weir_text weir_decode)
weir_test_tool(chat_tool USES weir weir_base)
