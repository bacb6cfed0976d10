weir_layer(quant SOURCES encode.c format.c grids.c USES weir_base)
# Without this GCC will not vectorise a loop that clamps. It changes no result.
set_source_files_properties(encode.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
