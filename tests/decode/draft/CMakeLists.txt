weir_test(test_draft USES weir_draft m)
weir_test_tool(draft_tool USES weir_cpu weir_device weir_draft weir_models weir_tokenizer)
# Beside the plug-ins, where it looks for them.
set_target_properties(draft_tool PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
