#define KERNEL_TABLE kernels_avx512_vnni
#define ISA "avx512vnni"
#define ISA_DESCRIPTION "AVX-512 with VNNI"
#define HAS_VNNI true

#include "device/cpu/isa/avx512.h"

#include "device/cpu/kernels/table.h"
