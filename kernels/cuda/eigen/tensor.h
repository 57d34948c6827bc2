// Include Eigen through this alone: translation units that disagree on EIGEN_USE_GPU would have
// different definitions of the same templates.

#ifndef BRAID_KERNELS_CUDA_EIGEN_TENSOR_H_
#define BRAID_KERNELS_CUDA_EIGEN_TENSOR_H_

#ifdef EIGEN_WORLD_VERSION
#error "Eigen was included before kernels/cuda/eigen/tensor.h"
#endif

#define EIGEN_USE_GPU
#include <unsupported/Eigen/CXX11/Tensor>  // IWYU pragma: export

#endif  // BRAID_KERNELS_CUDA_EIGEN_TENSOR_H_
