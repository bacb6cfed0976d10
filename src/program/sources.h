/* The ops that read the step itself, for a device that does so on the host. */
#pragma once

#include "program/program.h"
#include "program/step.h"

static inline bool op_is_source(OpKind kind) {
    return kind == OP_EMBED || kind == OP_INPUT || kind == OP_LOOKUP || kind == OP_NGRAMS ||
           kind == OP_POSITION || kind == OP_CANVAS;
}

/* Writes one row of such an op's output. */
bool source_read(const Program *program, const Op *op, const Step *step, uint32_t row, float *out,
                 Error *error);

/* Starts to fetch the n-gram rows that the step will read, all at once, while its first layers run. */
void sources_read_ahead(const Program *program, const Step *step);

/* The picks that a row's word names, or NULL if the op ranks its experts. */
const int32_t *named_picks(const Program *program, const Op *route, const Step *step, uint32_t row);
/* The op's parameters, with the row's own bias. */
RouteOp route_of_row(const Op *route, const Step *step, uint32_t row);
