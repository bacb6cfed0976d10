/* From a Format to its struct. */
#pragma once

#include "device/cuda/kernels/formats.cuh"

/* Once packed, formats with one layout share one struct. The last two sets are of packed formats. */
enum FormatSet { IN_FILES, PACKED, COMMON, SHORT_BLOCKED };

/* Calls `use` with a value of the format's struct, if it is in the set. */
#pragma nv_exec_check_disable
template <FormatSet SET = IN_FILES, typename Use> SHARED_WITH_HOST void with_format(Format format, Use use) {
    switch (format) {
    case FORMAT_F32:
        if constexpr (SET == IN_FILES) return use(F32());
        [[fallthrough]];
    case FORMAT_BF16:
        if constexpr (SET == IN_FILES) return use(BF16());
        [[fallthrough]];
    case FORMAT_F16: return use(F16());
    case FORMAT_Q8_0: return use(Q8_0());
    case FORMAT_Q4_0: return use(Q4_0());
    default: break;
    }
    if constexpr (SET != SHORT_BLOCKED) {
        switch (format) {
        case FORMAT_Q4_K: return use(Q4_K());
        case FORMAT_Q5_K: return use(Q5_K());
        case FORMAT_Q6_K: return use(Q6_K());
        default: break;
        }
    }
    if constexpr (SET != COMMON) {
        switch (format) {
        case FORMAT_Q5_0: return use(Q5_0());
        case FORMAT_Q4_1: return use(Q4_1());
        case FORMAT_IQ4_XS:
            if constexpr (SET == IN_FILES) return use(IQ4_XS());
            [[fallthrough]];
        case FORMAT_IQ4_NL: return use(IQ4_NL());
        case FORMAT_MXFP4: return use(MXFP4());
        case FORMAT_TQ2_0:
            if constexpr (SET == IN_FILES) return use(TQ2_0());
            [[fallthrough]];
        case FORMAT_PQ2_0: return use(PQ2_0());
        default: break;
        }
    }
    if constexpr (SET == IN_FILES || SET == PACKED) {
        switch (format) {
        case FORMAT_Q5_1: return use(Q5_1());
        case FORMAT_Q2_K: return use(Q2_K());
        case FORMAT_Q3_K: return use(Q3_K());
        case FORMAT_NVFP4: return use(NVFP4());
        case FORMAT_Q1_0: return use(Q1_0());
        case FORMAT_Q2_0: return use(Q2_0());
        case FORMAT_TQ1_0:
            if constexpr (SET == IN_FILES) return use(TQ1_0());
            [[fallthrough]];
        case FORMAT_PTQ1_0: return use(PTQ1_0());
        case FORMAT_IQ1_S: return use(IQ1_S());
        case FORMAT_IQ1_M: return use(IQ1_M());
        case FORMAT_IQ2_XXS: return use(IQ2_XXS());
        case FORMAT_IQ2_XS: return use(IQ2_XS());
        case FORMAT_IQ2_S: return use(IQ2_S());
        case FORMAT_IQ3_XXS: return use(IQ3_XXS());
        case FORMAT_IQ3_S: return use(IQ3_S());
        default: return; /* the device refuses any other */
        }
    }
}

template <FormatSet SET> static inline bool set_has(Format format) {
    bool found = false;
    with_format<SET>(format, [&](auto) { found = true; });
    return found;
}
