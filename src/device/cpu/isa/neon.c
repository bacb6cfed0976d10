#define KERNEL_TABLE kernels_neon
#define ISA "neon"
#define ISA_DESCRIPTION "NEON with dot products"

#include "device/cpu/isa/neon.h"

#include "device/cpu/kernels/table.h"
