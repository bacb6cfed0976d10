add_executable(weir-bandwidth bandwidth.c)
target_link_libraries(weir-bandwidth PRIVATE weir_cpu)
add_executable(weir-products products.c)
target_link_libraries(weir-products PRIVATE weir_cpu)
