/* The card: whether Weir can use it, and the kernel sets that it runs. */
#pragma once

#include "device/cuda/kernels/kernels.h"
#include "device/device.h"

bool card_probe(DeviceInfo *info, Error *error);
size_t card_variants(const char **names, size_t capacity);
/* Describes the card as `variant` uses it; NULL takes the fastest. Makes no stream. */
bool card_describe(Gpu *gpu, const char *variant, Error *error);
size_t card_kernels(const Gpu *gpu, KernelSlot *slots, size_t capacity);
