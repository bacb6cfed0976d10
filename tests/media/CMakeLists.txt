weir_test_tool(media_tool USES weir_media)
weir_test_tool(seeing_tool USES weir weir_base)
# It reaches into the engine, so it takes the library's objects.
weir_test_tool(scene_tool SOURCES $<TARGET_OBJECTS:weir> USES $<TARGET_PROPERTY:weir,LINK_LIBRARIES>)
target_include_directories(scene_tool PRIVATE ${PROJECT_SOURCE_DIR}/include)
