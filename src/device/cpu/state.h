/* The DeviceApi's calls that move state. */
#pragma once

#include "device/device.h"

uint64_t cpu_state_bytes(const Device *device, StateKind kind);
bool cpu_copy_state(Device *device, StateKind kind, uint32_t to, uint32_t from, Error *error);
bool cpu_save_state(Device *device, StateKind kind, uint32_t unit, void *out, Error *error);
bool cpu_load_state(Device *device, StateKind kind, uint32_t unit, const void *bytes, Error *error);
