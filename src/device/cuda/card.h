/* The card: whether Weir can use it, and the kernel sets that it runs. */
#pragma once

#include "device/cuda/kernels/kernels.h"
#include "device/device.h"

bool card_probe(uint32_t number, DeviceInfo *info, Error *error);
/* Makes it this thread's card, and describes it as the config's variant uses it. Makes no stream. */
bool card_describe(Gpu *gpu, const DeviceConfig *config, Error *error);
size_t card_kernels(const Gpu *gpu, KernelSlot *slots, size_t capacity);
