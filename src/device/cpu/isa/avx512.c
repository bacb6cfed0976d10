#define KERNEL_TABLE kernels_avx512
#define ISA "avx512"
#define ISA_DESCRIPTION "AVX-512"
#define HAS_VNNI false

#include "device/cpu/isa/avx512.h"

#include "device/cpu/kernels/table.h"
