/* The matrix-product kernels. */
#include "backends/cpu_acc/kernels/vec.h"
