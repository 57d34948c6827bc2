#include "tests/support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <random>
#include <ranges>
#include <string>
#include <utility>

#include "braid/graph_builder.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using reference::Array;
using reference::Index;

// Values stay small, so float32's rounding stays far below the tolerance.
constexpr double kMaxMagnitude = 4;
constexpr double kTolerance = 1e-4;
constexpr size_t kMaxElements = 400;

struct Unary {
  const char* op;
  double (*function)(double);
};
constexpr Unary kTanh = {"Tanh", [](double x) { return std::tanh(x); }};
constexpr Unary kUnaries[] = {
    kTanh,
    {"Relu", [](double x) { return std::max(x, 0.0); }},
    {"Neg", [](double x) { return -x; }},
    {"Sigmoid", [](double x) { return 1 / (1 + std::exp(-x)); }},
    {"Gelu", [](double x) { return x * (1 + std::erf(x / std::sqrt(2.0))) / 2; }},
    {"Identity", [](double x) { return x; }},
};

struct Binary {
  const char* op;
  double (*function)(double, double);
};
constexpr Binary kAdd = {"Add", [](double a, double b) { return a + b; }};
constexpr Binary kMul = {"Mul", [](double a, double b) { return a * b; }};
constexpr Binary kBinaries[] = {
    kAdd,
    kMul,
    {"Sub", [](double a, double b) { return a - b; }},
    {"Max", [](double a, double b) { return std::max(a, b); }},
};

// Builds the graph and computes its reference side by side. Every value has rank 2 or more.
class Generator {
 public:
  Generator(uint64_t seed, RandomGraph::Kind kind) : random_(seed), kind_(kind) {}

  RandomGraph Run() && {
    const int64_t batch = kind_.keeps_rows_apart ? 2 + Below(6) : 0;
    for (int i = 1 + Below(3); i > 0; --i) {
      Index shape(2 + Below(3));
      for (int64_t& extent : shape) extent = 1 + Below(kind_.wide_concats ? 3 : 5);
      if (kind_.keeps_rows_apart) shape[0] = batch;
      pool_.push_back(NewInput(shape));
    }
    for (int i = 4 + Below(24); i > 0; --i) {
      Both next = GrowByKind(Pick());
      const auto large = [](double v) { return std::abs(v) > kMaxMagnitude; };
      if (std::ranges::any_of(next.array.values, large)) next = Apply(kTanh, next);
      const size_t most = kind_.wide_concats ? 8 * kMaxElements : kMaxElements;
      if (next.array.values.size() <= most) pool_.push_back(std::move(next));
    }
    std::vector<Array> expected;
    for (const Both& value : pool_) {
      if (value.read && Below(10) > 0 && &value != &pool_.back()) continue;
      // Outputs lie outside the arena, so most values get there through a further step.
      const Both output = Below(3) > 0 ? Apply(kTanh, value) : value;
      builder_.Output("y" + std::to_string(expected.size()), output.value);
      expected.push_back(output.array);
    }
    return {Must(builder_.Build()), inputs_, std::move(expected)};
  }

 private:
  struct Both {
    Value value;
    Array array;
    bool read = false;
  };

  int Below(int64_t bound) { return static_cast<int>(random_() % bound); }

  Both Pick() {
    Both& value = pool_[Below(std::ssize(pool_))];
    value.read = true;
    return value;
  }

  Both NewInput(const Index& shape) {
    const std::string name = "x" + std::to_string(inputs_.size());
    inputs_.Set(name, RandomFloats(shape, random_()));
    std::vector<Dimension> dims(shape.begin(), shape.end());
    for (Dimension& dim : dims) {
      if (Below(4) == 0) dim = Dimension();
    }
    if (kind_.keeps_rows_apart) dims[0] = "batch";
    return {builder_.Input(name, kFloat32, dims), Array::Of(inputs_[name])};
  }

  Both NewConstant(const Index& shape) {
    const Tensor tensor = RandomFloats(shape, random_());
    return {builder_.Constant(tensor), Array::Of(tensor)};
  }

  // A value of the pool that `suits`, most of the time, or else a new one of the given shape.
  Both Partner(const Index& shape, const std::function<bool(const Index&)>& suits) {
    for (size_t tries = Below(5) > 0 ? 2 * pool_.size() : 0; tries > 0; --tries) {
      Both& value = pool_[Below(std::ssize(pool_))];
      if (!suits(value.array.shape)) continue;
      value.read = true;
      return value;
    }
    return Below(2) == 0 ? NewConstant(shape) : NewInput(shape);
  }

  Both Apply(const Unary& unary, const Both& x) {
    return {builder_.Op(unary.op, {x.value}), Map(x.array, unary.function)};
  }

  Both Apply(const Binary& binary, const Both& a, const Both& b) {
    return {builder_.Op(binary.op, {a.value, b.value}), Zip(a.array, b.array, binary.function)};
  }

  Both Combine(const Both& x) {
    const Index& shape = x.array.shape;
    const Both other =
        Partner(shape, [&](const Index& s) { return reference::Broadcast(s, shape).has_value(); });
    const Binary& binary = kBinaries[Below(std::ssize(kBinaries))];
    return Below(2) == 0 ? Apply(binary, x, other) : Apply(binary, other, x);
  }

  Both Multiply(const Both& x) {
    const auto batch = [](const Index& s) { return Index(s.begin(), s.end() - 2); };
    Index shape = {x.array.shape.back(), 1 + Below(6)};
    if (Below(2) == 0) {
      shape.insert(shape.begin(), x.array.rank() - 2, 1);
      shape.insert(shape.begin(), 2);
    }
    const Both other = Partner(shape, [&](const Index& s) {
      return s.end()[-2] == x.array.shape.back() &&
             reference::Broadcast(batch(s), batch(x.array.shape)).has_value();
    });
    Both y = {builder_.MatMul(x.value, other.value), MatMul(x.array, other.array)};
    if (Below(2) == 0) y = Apply(kAdd, NewConstant({y.array.shape.back()}), y);
    if (const Index whole = y.array.shape; Below(3) == 0) {
      y = Apply(kAdd, y, Partner(whole, [&](const Index& s) { return s == whole; }));
    }
    return Below(2) == 0 ? Apply(kUnaries[Below(std::ssize(kUnaries))], y) : y;
  }

  Both Transpose(const Both& x) {
    Index permutation(x.array.rank());
    std::iota(permutation.begin(), permutation.end(), 0);
    std::ranges::shuffle(permutation, random_);
    return {builder_.Transpose(x.value, permutation), reference::Transpose(x.array, permutation)};
  }

  Both Reshape(const Both& x) {
    Index shape = x.array.shape;
    std::ranges::shuffle(shape, random_);
    if (shape.size() > 2) {
      shape[0] *= shape.back();
      shape.pop_back();
    }
    return {builder_.Reshape(x.value, shape), {shape, x.array.values}};
  }

  Both Slice(const Both& x, int axis) {
    const int64_t extent = x.array.shape[axis];
    const int64_t step = Index{1, 1, 2, -1, -2}[Below(5)];
    Index positions;
    for (int64_t i = Below(extent); i >= 0 && i < extent; i += step) positions.push_back(i);
    const Value slice =
        builder_.Op("Slice", {x.value, builder_.Ints({positions[0]}), builder_.Ints({1000 * step}),
                              builder_.Ints({axis}), builder_.Ints({step})});
    return {slice, Take(x.array, axis, positions)};
  }

  Both Gather(const Both& x, int axis) {
    Index positions(1 + Below(4));
    for (int64_t& position : positions) position = Below(x.array.shape[axis]);
    return {builder_.Gather(x.value, builder_.Ints(positions), axis),
            Take(x.array, axis, positions)};
  }

  Both Concat(const Both& x, int axis) {
    const Both other = Partner(x.array.shape, [&](Index s) {
      if (std::ssize(s) == x.array.rank()) s[axis] = x.array.shape[axis];
      return s == x.array.shape;
    });
    return {builder_.Concat({x.value, other.value}, axis),
            reference::Concat(x.array, other.array, axis)};
  }

  Both Expand(const Both& x) {
    Index shape = x.array.shape;
    std::ranges::replace(shape, 1, 3);
    return {builder_.Op("Expand", {x.value, builder_.Ints(shape)}),
            Array::Generate(shape, [&](const Index& i) { return x.array.At(i); })};
  }

  Both Normalize(const Both& x) {
    constexpr float kEpsilon = 0.25F;
    const Both scale = NewConstant({x.array.shape.back()});
    const Both bias = NewConstant({x.array.shape.back()});
    const Array scaled = Zip(reference::Normalize(x.array, kEpsilon), scale.array, kMul.function);
    return {builder_.LayerNorm(x.value, scale.value, bias.value, kEpsilon),
            Zip(scaled, bias.array, kAdd.function)};
  }

  // Products of `x`, and other values, side by side.
  Both WideConcat(const Both& x) {
    const int last = x.array.rank() - 1;
    const int axis = Below(3) > 0 ? last : AnyAxis(x);
    const int64_t width = 16 + Below(4);
    const auto product = [&] {
      const Both w = NewConstant({x.array.shape.back(), axis == last ? 16 + Below(4) : width});
      const Both y = {builder_.MatMul(x.value, w.value), MatMul(x.array, w.array)};
      return Below(2) == 0 ? Apply(kTanh, y) : y;
    };
    std::vector<Both> parts = {product()};
    for (int i = 1 + Below(2); i > 0; --i) {
      parts.push_back(Below(2) == 0 ? product() : NewInput(parts[0].array.shape));
    }
    if (Below(3) == 0) pool_.push_back(parts[0]);
    std::ranges::shuffle(parts, random_);
    Both whole = parts[0];
    for (const Both& part : parts | std::views::drop(1)) {
      whole = {builder_.Concat({whole.value, part.value}, axis),
               reference::Concat(whole.array, part.array, axis)};
    }
    return whole;
  }

  // Each ends with the same value on all ranks. Most read `x` as it lies.
  Both Communicate(const Both& x) {
    const int axis = Below(x.array.rank());
    const int ranks = kind_.ranks;
    const Array sum = Zip(x.array, {{1}, {static_cast<double>(ranks)}}, kMul.function);
    const bool divides = x.array.shape[axis] % ranks == 0;
    switch (Below(divides ? 7 : 5)) {
      case 0:
        return {builder_.AllReduce(x.value), sum};
      case 1:
        return {builder_.AllReduce(x.value, Reduction::kMax), x.array};
      case 2:
        return {builder_.Broadcast(x.value, Below(ranks)), x.array};
      case 3:
        return {builder_.Broadcast(builder_.Recv(builder_.Send(x.value, 0, 1)), 1), x.array};
      case 4: {
        Array all = x.array;
        for (int rank = 1; rank < ranks; ++rank) all = reference::Concat(all, x.array, axis);
        return {builder_.AllGather(x.value, axis), all};
      }
      case 5:
        return {builder_.AllGather(builder_.ReduceScatter(x.value, Reduction::kSum, axis), axis),
                sum};
      default:
        return {builder_.AllToAll(builder_.AllToAll(x.value, axis), axis), x.array};
    }
  }

  int AnyAxis(const Both& x) {
    const int first = kind_.keeps_rows_apart ? 1 : 0;
    return first + Below(x.array.rank() - first);
  }

  Both GrowRowByRow(const Both& x) {
    const int axis = AnyAxis(x);
    switch (Below(7)) {
      case 0:
        return Apply(kUnaries[Below(std::ssize(kUnaries))], x);
      case 1:
        return Apply(kMul, x, NewInput(x.array.shape));
      case 2:
        return Slice(x, axis);
      case 3:
        return Gather(x, axis);
      case 4:
        return Concat(x, axis);
      case 5:
        return Normalize(x);
      default:
        return {builder_.Softmax(x.value, axis), Softmax(x.array, axis)};
    }
  }

  Both GrowByKind(const Both& x) {
    const bool joins = kind_.wide_concats && Below(4) == 0;
    Both y = joins ? WideConcat(x) : kind_.keeps_rows_apart ? GrowRowByRow(x) : Grow(x);
    if (kind_.ranks == 1 || Below(joins ? 4 : 12) > 2) return y;
    return Communicate(Below(4) == 0 ? Slice(y, AnyAxis(y)) : y);
  }

  Both Grow(const Both& x) {
    const int axis = Below(x.array.rank());
    const int choice = Below(22);
    if (choice < 4) return Apply(kUnaries[Below(std::ssize(kUnaries))], x);
    if (choice < 9) return Combine(x);
    if (choice < 12) return Multiply(x);
    switch (choice) {
      case 12:
        return Apply(kMul, x, x);
      case 13:
        return Transpose(x);
      case 14:
        return Reshape(x);
      case 15:
        return Slice(x, axis);
      case 16:
        return Gather(x, axis);
      case 17:
        return Concat(x, axis);
      case 18:
        return Expand(x);
      case 19:
        return Normalize(x);
      case 20:
        return {builder_.Softmax(x.value, axis), Softmax(x.array, axis)};
      default:
        return {builder_.Op("ReduceMean", {x.value, builder_.Ints({axis})}), Mean(x.array, axis)};
    }
  }

  std::mt19937_64 random_;
  const RandomGraph::Kind kind_;
  GraphBuilder builder_;
  TensorMap inputs_;
  std::vector<Both> pool_;
};

}  // namespace

RandomGraph RandomGraph::Make(uint64_t seed) { return Make(seed, {}); }

RandomGraph RandomGraph::Make(uint64_t seed, Kind kind) { return Generator(seed, kind).Run(); }

testing::AssertionResult RandomGraph::IsMatchedBy(const TensorMap& outputs) const {
  for (size_t i = 0; i < expected.size(); ++i) {
    testing::AssertionResult near = Near(outputs[i], expected[i], kTolerance);
    if (!near) return near << " in output " << i << " of\n" << graph.ToText();
  }
  return testing::AssertionSuccess();
}

}  // namespace braid::test
