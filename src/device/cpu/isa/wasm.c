#define KERNEL_TABLE kernels_wasm
#define ISA "wasm"
#define ISA_DESCRIPTION "WebAssembly SIMD"

#include "device/cpu/isa/wasm.h"

#include "device/cpu/kernels/table.h"
