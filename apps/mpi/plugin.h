/* libweir-mpi.so, which the program loads only when a model is to be split. */
#pragma once

#include "weir.h"

typedef struct MpiPlugin {
    /* From here on, the process ends if its neighbour is silent for so long. NULL if MPI has no threads. */
    const weir_ranks *(*join)(uint32_t timeout_seconds);
    void (*leave)(void);
} MpiPlugin;

extern WEIR_API const MpiPlugin weir_mpi_plugin;
