weir_test_tool(test_kernels SOURCES cases.c fixture.c script.c USES weir_cpu weir_device)
# Beside the plug-ins, where it looks for them.
set_target_properties(test_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_test(NAME kernels_reference COMMAND test_kernels reference --quick --only odd)
if(WEIR_SANITIZE)
    set(fewer_rows --quick)
endif()
foreach(device cpu cuda)
    add_test(NAME kernels_${device} COMMAND test_kernels ${device} ${fewer_rows})
    set_tests_properties(kernels_${device} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200)
endforeach()
