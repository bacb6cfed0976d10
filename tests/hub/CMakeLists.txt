weir_test_tool(hub_tool USES weir_hub)

# The same tool as a build without WEIR_HUB has it: pull_absent.c takes the place of the library's downloader.
add_executable(hub_tool_absent hub_tool.c ${PROJECT_SOURCE_DIR}/src/hub/pull_absent.c)
target_link_libraries(hub_tool_absent PRIVATE weir_hub)
set_target_properties(hub_tool_absent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
