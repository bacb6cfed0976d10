add_library(weir SHARED
    admission.c advice.c api.c bench.c convert.c diffusion.c draft_model.c drafting.c embed.c fingerprint.c follow.c
    landmarks.c model.c pictures.c prefix_cache.c prompt.c recipe.c roster.c scheduler.c session.c store.c)
target_include_directories(weir PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(weir PRIVATE WEIR_VERSION="${PROJECT_VERSION}")
target_link_libraries(weir PRIVATE weir_hub weir_decode weir_draft weir_text weir_models weir_state weir_cpu weir_device)
target_link_options(weir PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(weir PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
add_subdirectory(placement)
add_subdirectory(ranks)
add_subdirectory(reply)
add_subdirectory(vision)
