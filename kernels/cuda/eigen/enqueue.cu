// The expressions, with Eigen's own launcher and kernel.

#include "kernels/cuda/eigen/expressions.h"
