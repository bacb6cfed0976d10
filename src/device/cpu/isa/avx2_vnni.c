#define KERNEL_TABLE kernels_avx2_vnni
#define ISA "avx2vnni"
#define ISA_DESCRIPTION "AVX2 with VNNI"
#define HAS_VNNI true

#include "device/cpu/isa/avx2.h"

#include "device/cpu/kernels/table.h"
