/* WebGPU does not say how much memory a card has, so Vulkan is asked. */
#pragma once

#include <stdint.h>

/* Of the first card with these ids. If that is not to be found, it gives what any card may be taken to have.
 */
uint64_t vulkan_free_bytes(uint32_t vendor, uint32_t device);
