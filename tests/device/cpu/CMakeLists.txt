weir_test(test_cpu_kernels SOURCES ../fixture.c USES weir_cpu)
weir_test(test_cpu_device SOURCES ../fixture.c ../script.c USES weir_cpu weir_device)
