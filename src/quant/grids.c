#include "quant/grids.h"

#define GRID_STORAGE
#include "quant/grids_iq1.h"
#include "quant/grids_iq2_iq3.h"
