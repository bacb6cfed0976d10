weir_test_tool(sessions_tool USES weir weir_base)
weir_test_tool(ranks_tool USES weir weir_base)
weir_test(test_local_ranks SOURCES ${PROJECT_SOURCE_DIR}/src/engine/ranks/local.c USES weir_base)
target_include_directories(test_local_ranks PRIVATE ${PROJECT_SOURCE_DIR}/include)
