/* Writing a Sink. */
#pragma once

#include "device/cuda/kernels/common.cuh"

/* What a sink reads for one output, or for four in a float4. It is loaded apart from its use, so that the
 * loads overlap. */
template <typename T> struct SinkTerms { T bias, gate, add[2]; };

template <typename T = float> DEVICE SinkTerms<T> read_terms(const Sink &sink, size_t row, uint32_t column) {
    size_t at = row * sink.width + column;
    SinkTerms<T> terms = {};
    if (sink.bias) terms.bias = load_as<T>(sink.bias + column);
    if (sink.gate && sink.gate_width > 1) terms.gate = load_as<T>(sink.gate + at);
    if (sink.gate && sink.gate_width == 1)
        for (size_t i = 0; i < sizeof(T) / sizeof(float); i++) ((float *)&terms.gate)[i] = sink.gate[row];
    for (int i = 0; i < 2; i++)
        if (sink.add[i]) terms.add[i] = load_as<T>(sink.add[i] + at);
    return terms;
}

DEVICE void prefetch_terms(const Sink &sink, size_t row, uint32_t column) {
    size_t at = row * sink.width + column;
    if (sink.bias) prefetch_near(sink.bias + column);
    if (sink.gate) prefetch_near(sink.gate + (sink.gate_width == 1 ? row : at));
    for (int i = 0; i < 2; i++)
        if (sink.add[i]) prefetch_near(sink.add[i] + at);
}

template <typename T>
DEVICE void write_sink(const Sink &sink, size_t row, uint32_t column, T y, SinkTerms<T> terms, bool gated) {
    y = y + terms.bias;
    if (gated) y = y * activate(terms.gate, sink.activation);
    *(T *)(sink.out + row * sink.width + column) = y + terms.add[0] + terms.add[1];
}
