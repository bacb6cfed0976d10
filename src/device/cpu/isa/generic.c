#define KERNEL_TABLE kernels_generic
#define ISA "generic"
#define ISA_DESCRIPTION "plain C"

#include "device/cpu/isa/generic.h"

#include "device/cpu/kernels/table.h"
