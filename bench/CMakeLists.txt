add_executable(weir-bandwidth bandwidth.c)
target_link_libraries(weir-bandwidth PRIVATE weir_base)
