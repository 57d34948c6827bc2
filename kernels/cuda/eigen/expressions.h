// Defines the functions of enqueue.h, so a program has one source that includes this: enqueue.cu,
// or a test's, which brings its own launcher for Eigen.
//
// No functor here offers packets, so a GPU evaluates element by element, as the tests do.

#ifndef BRAID_KERNELS_CUDA_EIGEN_EXPRESSIONS_H_
#define BRAID_KERNELS_CUDA_EIGEN_EXPRESSIONS_H_

#include <cstdint>

#include "kernels/cuda/eigen/enqueue.h"
#include "kernels/portable/functors.h"

namespace braid::cuda {
namespace expressions {

// Unaligned, and indexed in 64 bits.
template <class T, int kRank>
using View = Eigen::TensorMap<Eigen::Tensor<T, kRank, Eigen::RowMajor, int64_t>>;

// Adds in order, within one thread. Eigen keeps its faster reductions for reducers with no state.
// Those sum with atomics, so their results do not repeat.
template <class T>
struct OrderedSum {
  BRAID_HOST_DEVICE T initialize() const { return 0; }
  BRAID_HOST_DEVICE void reduce(T term, T* total) const { *total += term; }
  BRAID_HOST_DEVICE T finalize(T total) const { return total; }
};

}  // namespace expressions
}  // namespace braid::cuda

template <class T, class Device>
struct Eigen::internal::reducer_traits<braid::cuda::expressions::OrderedSum<T>, Device> {
  // Called associative, so that Eigen uses a loop and not recursion.
  enum { Cost = 1, PacketAccess = false, IsStateful = true, IsExactlyAssociative = true };
};

namespace braid::cuda {
namespace expressions {

template <class Stored, class T>
struct Square {
  BRAID_HOST_DEVICE T operator()(Stored x) const { return static_cast<T>(x) * static_cast<T>(x); }
};

template <class Stored, class T>
struct Normalize {
  BRAID_HOST_DEVICE Stored operator()(Stored x, T squares) const {
    return static_cast<Stored>(static_cast<T>(x) / ::pow(bias + scale * squares, beta));
  }

  T bias;
  T scale;
  T beta;
};

template <class Stored, class T>
void Lrn(const Eigen::GpuDevice& device, const LrnArgs& args) {
  using Pair = Eigen::array<int64_t, 2>;
  const Pair shape = {args.pixels, args.channels};
  const View<const Stored, 2> x(static_cast<const Stored*>(args.x.data), shape);
  View<Stored, 2> y(static_cast<Stored*>(args.y.data), shape);
  const Eigen::array<Eigen::IndexPair<int64_t>, 2> zeros = {{{0, 0}, {args.before, args.after}}};
  const int64_t window = args.before + 1 + args.after;

  // Not eval(), whose evaluator would put a std::shared_ptr among a kernel's arguments.
  View<T, 2> squares(static_cast<T*>(device.allocate_temp(args.TemporaryBytes())), args.pixels,
                     args.channels + window - 1);
  squares.device(device) = x.unaryExpr(Square<Stored, T>{}).pad(zeros);
  const auto sums = squares.extract_patches(Pair{1, window}).reduce(Pair{1, 2}, OrderedSum<T>{});
  static_assert(
      Eigen::TensorEvaluator<decltype(sums), Eigen::GpuDevice>::ReducerTraits::IsStateful);
  y.device(device) =
      x.binaryExpr(sums.reshape(shape),
                   Normalize<Stored, T>{static_cast<T>(args.bias), static_cast<T>(args.scale),
                                        static_cast<T>(args.beta)});
  device.deallocate_temp(squares.data());
}

template <class Stored, class Wide>
struct Count {
  BRAID_HOST_DEVICE Stored operator()(int64_t i) const {
    return static_cast<Stored>(
        portable::Add{}(start, portable::Mul{}(static_cast<Wide>(i), delta)));
  }

  Wide start;
  Wide delta;
};

template <class Stored, class Wide>
void Range(const Eigen::GpuDevice& device, const RangeArgs<Wide>& args) {
  View<Stored, 1> y(static_cast<Stored*>(args.y.data), args.size);
  y.device(device) = y.nullaryExpr(Count<Stored, Wide>{args.start, args.delta});
}

}  // namespace expressions

void Enqueue(const Eigen::GpuDevice& device, const LrnArgs& args) {
  using expressions::Lrn;
  if (args.x.element == kElementOf<double>) return Lrn<double, double>(device, args);
  if (args.x.element == kElementOf<__half>) return Lrn<Eigen::half, float>(device, args);
  if (args.x.element == kElementOf<__nv_bfloat16>) return Lrn<Eigen::bfloat16, float>(device, args);
  Lrn<float, float>(device, args);
}

void Enqueue(const Eigen::GpuDevice& device, const RangeArgs<double>& args) {
  if (args.y.element == kElementOf<float>) return expressions::Range<float>(device, args);
  if (args.y.element == kElementOf<__half>) return expressions::Range<Eigen::half>(device, args);
  if (args.y.element == kElementOf<__nv_bfloat16>) {
    return expressions::Range<Eigen::bfloat16>(device, args);
  }
  expressions::Range<double>(device, args);
}

void Enqueue(const Eigen::GpuDevice& device, const RangeArgs<int64_t>& args) {
  if (args.y.element == kElementOf<int16_t>) return expressions::Range<int16_t>(device, args);
  if (args.y.element == kElementOf<int32_t>) return expressions::Range<int32_t>(device, args);
  expressions::Range<int64_t>(device, args);
}

}  // namespace braid::cuda

#endif  // BRAID_KERNELS_CUDA_EIGEN_EXPRESSIONS_H_
