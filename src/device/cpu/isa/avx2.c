#define KERNEL_TABLE kernels_avx2
#define ISA "avx2"
#define ISA_DESCRIPTION "AVX2"
#define HAS_VNNI false

#include "device/cpu/isa/avx2.h"

#include "device/cpu/kernels/table.h"
