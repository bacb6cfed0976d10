weir_test_tool(test_kernels SOURCES cases.c fixture.c script.c USES weir_cpu weir_device)
# Beside the plug-ins, where it looks for them.
set_target_properties(test_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_test(NAME kernels_reference COMMAND test_kernels reference --quick --only odd)
if(WEIR_SANITIZE)
    set(fewer_rows --quick)
endif()
# A test for each of the CPU's kernel sets, so that they run side by side.
foreach(kernels generic avx2 avx2vnni avx512 avx512vnni neon cuda)
    if(kernels STREQUAL cuda)
        add_test(NAME kernels_cuda COMMAND test_kernels cuda ${fewer_rows})
    else()
        add_test(NAME kernels_${kernels} COMMAND test_kernels cpu --variant ${kernels} ${fewer_rows})
    endif()
    set_tests_properties(kernels_${kernels} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200 COST 100)
endforeach()
