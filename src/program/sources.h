/* The ops that read the step itself, for a device that does so on the host. */
#pragma once

#include "program/program.h"
#include "program/step.h"

static inline bool op_is_source(OpKind kind) {
    return kind == OP_EMBED || kind == OP_INPUT || kind == OP_LOOKUP;
}

/* Writes one row of such an op's output. */
bool source_read(const Program *program, const Op *op, const Step *step, uint32_t row, float *out,
                 Error *error);
