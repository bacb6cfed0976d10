/* Finding a device, and giving it its experts. */
#pragma once

#include "device/device.h"

/* Loads libweir-NAME.so from the folder that holds this code. It stays loaded for good. */
const DeviceApi *device_plugin(const char *name, Error *error);

/* Places every routed expert in order, from `offset` in the pool. */
bool device_place_experts_from(Device *device, const Program *program, uint64_t offset, Error *error);
/* Reserves a pool that holds every routed expert and fills it, so that no step is ever pending. */
bool device_place_all_experts(Device *device, const Program *program, Error *error);
