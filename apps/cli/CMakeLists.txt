pkg_check_modules(EDIT QUIET IMPORTED_TARGET libedit)
option(WEIR_LINE_EDITING "Edit chat lines with libedit, if it is there" ON)

add_executable(weir_cli
    bench.c chat.c config.c console.c describe.c embed.c files.c help.c logits.c main.c media.c options.c parse.c perplexity.c
    plan.c probe.c ranks.c reply.c run.c serve.c setup.c template.c)
set_target_properties(weir_cli PROPERTIES OUTPUT_NAME weir)
target_include_directories(weir_cli PRIVATE ${PROJECT_SOURCE_DIR}/apps)
target_link_libraries(weir_cli PRIVATE weir_protocol weir weir_base m ${CMAKE_DL_LIBS})
if(WEIR_LINE_EDITING AND EDIT_FOUND)
    target_sources(weir_cli PRIVATE editor_libedit.c)
    target_link_libraries(weir_cli PRIVATE PkgConfig::EDIT)
else()
    target_sources(weir_cli PRIVATE editor_plain.c)
endif()
