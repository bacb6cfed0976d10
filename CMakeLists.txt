cmake_minimum_required(VERSION 3.22)
project(weir VERSION 0.1.0 DESCRIPTION "Runs open language models on the machine at hand" LANGUAGES C)

option(WEIR_CUDA "Build the CUDA plug-in" OFF)
option(WEIR_WEBGPU "Build the WebGPU plug-in, with wgpu-native" OFF)
option(WEIR_TESTS "Build the tests" ON)
option(WEIR_WERROR "Treat warnings as errors" OFF)
set(WEIR_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/settings.cmake)

# From the bottom up.
set(layers base quant checkpoint program tier device device/cpu state models media text/tokenizer text/jinja
           text decode/draft decode/grammar decode hub engine protocol)
if(WEIR_CUDA)
    list(APPEND layers device/cuda)
endif()
if(WEIR_WEBGPU OR EMSCRIPTEN)
    list(APPEND layers device/webgpu)
endif()
foreach(layer ${layers})
    if(EXISTS ${PROJECT_SOURCE_DIR}/src/${layer}/CMakeLists.txt)
        add_subdirectory(src/${layer})
    endif()
endforeach()
add_library(weir::weir ALIAS weir)
if(NOT PROJECT_IS_TOP_LEVEL) # Another project takes the library alone.
    return()
endif()

if(EMSCRIPTEN)
    add_subdirectory(browser)
    return()
endif()

add_subdirectory(apps/cli)
add_subdirectory(apps/mpi)
add_subdirectory(apps/server)
add_subdirectory(bench)
add_subdirectory(packaging)

add_executable(example-chat examples/chat.c)
target_link_libraries(example-chat PRIVATE weir)

if(WEIR_TESTS)
    enable_testing()
    foreach(layer ${layers})
        if(EXISTS ${PROJECT_SOURCE_DIR}/tests/${layer}/CMakeLists.txt)
            add_subdirectory(tests/${layer})
        endif()
    endforeach()
    add_subdirectory(tests/fuzz)
endif()
