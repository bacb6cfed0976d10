/* A program's weights as the records that are paged: routed experts, and whole layers' projections. */
#pragma once

#include "device/device.h"
#include "tier/frames.h"

enum { LAYER_FRAMES = 2 };

uint32_t widest_bank(const Program *program);
/* One for each bank, as `api` packs them. Those before `first` are left empty. NULL for want of memory. */
BankShape *bank_shapes(const Program *program, const DeviceApi *api, uint32_t first, Arena *arena);
/* How many banks the first `layers` layers have. */
uint32_t banks_below(const Program *program, uint32_t layers);

uint64_t layer_record_bytes(const Program *program, const DeviceApi *api, uint32_t layer);
/* What each reader needs for any of the records. */
uint64_t reader_buffer_bytes(const Program *program);
