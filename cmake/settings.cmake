# Compiler settings, and the functions that each folder's list of sources calls.

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
elseif(NOT CMAKE_BUILD_TYPE)
    add_compile_options("$<$<COMPILE_LANGUAGE:C>:-O3>") # The other project's own code keeps its settings.
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

if(EMSCRIPTEN)
    set(WEIR_BROWSER_BUILD single CACHE STRING "single or threads")
    add_compile_options(-msimd128 "$<$<STREQUAL:${WEIR_BROWSER_BUILD},threads>:-pthread;-mrelaxed-simd>")
    add_library(Threads::Threads INTERFACE IMPORTED)
    macro(pkg_check_modules) # The host's libraries are of no use.
    endmacro()
else()
    find_package(Threads REQUIRED)
    find_package(PkgConfig REQUIRED)
endif()

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64)
# No contraction: a kernel's rounding is what its source says, whatever the compiler inlines or unrolls.
set(c_flags -Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes -Wformat=2
            -Wno-missing-field-initializers -ffp-contract=off -fno-math-errno)
if(WEIR_WERROR)
    list(APPEND c_flags -Werror)
endif()
if(WEIR_SANITIZE)
    list(APPEND c_flags -fsanitize=${WEIR_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${WEIR_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")

# weir_layer(base SOURCES a.c b.c USES weir_other) defines the static library weir_base.
function(weir_layer name)
    cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
    add_library(weir_${name} STATIC ${arg_SOURCES})
    target_include_directories(weir_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(weir_${name} PUBLIC ${arg_USES})
endfunction()

# Makes TABLE.c in the build folder, of the named files of a folder.
function(weir_embed table folder)
    set(script ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
    list(JOIN ARGN , names)
    list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE paths)
    add_custom_command(OUTPUT ${table}.c DEPENDS ${paths} ${script} VERBATIM
        COMMAND ${CMAKE_COMMAND} -DFOLDER=${folder} -DNAMES=${names} -DTABLE=${table} -P ${script})
endfunction()

# A program in tests/ of the build tree, for the Python tests to drive.
function(weir_test_tool name)
    cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
    add_executable(${name} ${name}.c ${arg_SOURCES})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name} PRIVATE ${arg_USES})
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endfunction()

# The same, run by CTest.
function(weir_test name)
    weir_test_tool(${name} ${ARGN})
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()
