/* Which ops and parameters the kernels implement. It needs no CUDA, so every build compiles and tests it. */
#pragma once

#include "program/program.h"

/* Fails with ERROR_UNSUPPORTED, naming the first that they lack. */
bool cuda_supports(const Program *program, Error *error);
