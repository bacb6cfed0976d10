#define KERNEL_TABLE kernels_amx
#define ISA "amx"
#define ISA_DESCRIPTION "AVX-512 with VNNI and AMX"
#define HAS_VNNI true
#define HAS_AMX true

#include "device/cpu/isa/avx512.h"

#include "device/cpu/kernels/table.h"
