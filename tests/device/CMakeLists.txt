weir_test_tool(test_kernels SOURCES cases.c sparse_cases.c fixture.c script.c USES weir_cpu weir_device)
# Beside the plug-ins, where it looks for them.
set_target_properties(test_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

weir_test(test_cuda_support SOURCES cases.c sparse_cases.c fixture.c ${PROJECT_SOURCE_DIR}/src/device/cuda/support.c USES weir_program m)

add_test(NAME kernels_reference COMMAND test_kernels reference --quick --only odd)
if(WEIR_SANITIZE)
    # The whole harness takes minutes here. These cases have every format and the ragged edges.
    foreach(cases odd small long)
        add_test(NAME kernels_${cases} COMMAND test_kernels cpu --quick --only ${cases})
        set_tests_properties(kernels_${cases} PROPERTIES TIMEOUT 1200 COST 100)
    endforeach()
    return()
endif()
# A test for each kernel set, so that they run side by side.
add_test(NAME kernels_cuda COMMAND test_kernels cuda)
# A GPU in software needs 20 minutes for `test_kernels webgpu --quick`. Whole models cover the rest here.
add_test(NAME kernels_webgpu COMMAND test_kernels webgpu --quick --only conv)
foreach(kernels generic avx2 avx2vnni avx512 avx512vnni neon)
    add_test(NAME kernels_${kernels} COMMAND test_kernels cpu --variant ${kernels})
endforeach()
foreach(kernels generic avx2 avx2vnni avx512 avx512vnni neon cuda webgpu)
    set_tests_properties(kernels_${kernels} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200 COST 100)
endforeach()
