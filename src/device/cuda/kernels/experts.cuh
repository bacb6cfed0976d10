/* What lies between an expert's products. */
#pragma once

#include "device/cuda/kernels/common.cuh"

DEVICE float with_terms(const ExpertTerms &terms, const Packed &matrix, size_t expert, uint32_t column,
                        float y) {
    if (terms.scales) y *= terms.scales[expert];
    return terms.biases ? y + terms.biases[expert * matrix.outputs + column] : y;
}

DEVICE float hidden_value(const Experts &op, uint32_t expert, uint32_t column, float up, float gate) {
    up = with_terms(op.up_terms, op.up, expert, column, up);
    if (op.gate.outputs)
        gate = with_terms(op.gate_terms, op.gate, expert, column, gate);
    else
        gate = up, up = 1;
    GateLimits most = op.op.limits;
    if (most.up > 0) gate = fminf(gate, most.gate), up = fmaxf(-most.up, fminf(most.up, up)) + most.lift;
    return up * activate_any(gate, op.op.activation);
}
