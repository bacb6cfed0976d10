weir_layer(device SOURCES loader.c reference/device.c reference/follow.c reference/listed.c reference/ops.c reference/pool.c
                          reference/sequences.c
                  USES weir_program ${CMAKE_DL_LIBS})
