# One of the two builds that scripts/build --browser makes. Both write into the package.
add_executable(engine engine/bridge.c)
# Higher levels would also run Binaryen, whose version on conda-forge does not match. The code is compiled at -O3.
target_link_libraries(engine PRIVATE weir weir_base)
target_link_options(engine PRIVATE
    -O1 --no-entry -sEXPORT_ES6 -sENVIRONMENT=worker -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=2MB
    -sEXPORTED_FUNCTIONS=_malloc,_free -sEXPORTED_RUNTIME_METHODS=FS,UTF8ToString,wasmMemory)
if(WEIR_BROWSER_BUILD STREQUAL threads)
    target_link_options(engine PRIVATE -pthread -sPTHREAD_POOL_SIZE=Module.poolSize -sDEFAULT_PTHREAD_STACK_SIZE=1MB
                                       -Wno-pthreads-mem-growth)
endif()
set(package ${PROJECT_BINARY_DIR}/../browser)
set_target_properties(engine PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${package}/${WEIR_BROWSER_BUILD})
configure_file(package.json ${package}/package.json @ONLY)
