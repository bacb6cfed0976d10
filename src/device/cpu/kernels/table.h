/* The kernels, written once. A file in isa/ names its table, includes its vector header, and then includes
 * this. */
#pragma once

#include "device/cpu/kernels/coded_attention.h"
#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/float_product.h"
#include "device/cpu/kernels/listed.h"
#include "device/cpu/kernels/quantise.h"
#include "device/cpu/kernels/quantised_product.h"
#include "device/cpu/kernels/recurrent.h"

#define LIST_FLOATS(NAME, name)                                                                              \
    .project[FORMAT_##NAME] = project_##name, .slot_names[FORMAT_##NAME] = "project_" #name "_" ISA,
#define LIST_QUANTISED(NAME, name, ...) LIST_FLOATS(NAME, name)
#define LIST(slot, member, format, kernel)                                                                   \
    .member = (kernel), .slot_names[slot] = #member "_" #format "_" ISA,

// clang-format off
const Kernels KERNEL_TABLE = {
    .isa = ISA,
    .description = ISA_DESCRIPTION,
    .lanes = LANES,
    FLOAT_FORMATS(LIST_FLOATS)
    QUANTISED_FORMATS(LIST_QUANTISED)
    LIST(SLOT_QUANTISE, quantise, q8, quantise)
    LIST(SLOT_NORM, norm, f32, norm)
    LIST(SLOT_CENTRE, centre, f32, centre)
    LIST(SLOT_SCALE, scale, f32, scale_row)
    LIST(SLOT_HADAMARD, hadamard, f32, hadamard)
    LIST(SLOT_ADD, add, f32, add)
    LIST(SLOT_GATE, gate, f32, gate)
    LIST(SLOT_ACTIVATE, activate, f32, activate)
    LIST(SLOT_CLAMP, clamp, f32, clamp)
    LIST(SLOT_NARROW, narrow, f16, narrow)
    LIST(SLOT_ATTENTION, attention, f16, attend_to_page)
    LIST(SLOT_CODED_ATTENTION, coded_attention, kv, attend_to_codes)
    LIST(SLOT_INDEX, index, f16, score_entries)
    LIST(SLOT_SPARSE, sparse, f16, attend_to_entries)
    LIST(SLOT_MIX, mix, f32, mix_runs)
    LIST(SLOT_CONV, conv, f32, convolve)
    LIST(SLOT_DELTA, delta, f32, scan_delta)
    LIST(SLOT_CHANNEL_DELTA, channel_delta, f32, scan_channel_delta)
    LIST(SLOT_MAMBA, mamba, f32, scan_mamba)
    LIST(SLOT_TOP, top, f32, top)
    LIST(SLOT_ROUTE, route, f32, sum_exponentials)
};
// clang-format on
