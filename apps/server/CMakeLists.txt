# The HTTP server is part of the weir program.
pkg_check_modules(MICROHTTPD QUIET IMPORTED_TARGET libmicrohttpd>=0.9.71)
if(MICROHTTPD_FOUND)
    set(can_serve ON)
else()
    set(can_serve OFF)
endif()
option(WEIR_SERVER "Build weir serve, with libmicrohttpd" ${can_serve})

if(NOT WEIR_SERVER)
    message(STATUS "Building without weir serve (WEIR_SERVER is off)")
    target_sources(weir_cli PRIVATE server_absent.c)
elseif(can_serve)
    set(web ${PROJECT_SOURCE_DIR}/web)
    file(GLOB_RECURSE page RELATIVE ${web} CONFIGURE_DEPENDS ${web}/*.css ${web}/*.html ${web}/*.js ${web}/*.svg)
    weir_embed(page_files ${web} ${page})
    weir_layer(page SOURCES page_files.c)
    

    target_sources(weir_cli PRIVATE manage.c page.c)
    target_sources(weir_cli PRIVATE
        catalog.c decide.c guard.c http.c job.c loading.c metrics.c openapi.c pool.c preview.c routes.c server.c work.c)
    target_link_libraries(weir_cli PRIVATE weir_page PkgConfig::MICROHTTPD Threads::Threads)
else()
    message(FATAL_ERROR "WEIR_SERVER needs the development package of libmicrohttpd")
endif()
