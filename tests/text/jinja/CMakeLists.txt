weir_test_tool(jinja_render USES weir_jinja)
weir_test(test_jinja_limits USES weir_jinja)
