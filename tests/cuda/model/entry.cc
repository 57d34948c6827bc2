// Runs the kernels' own bodies on the host, in place of what nvcc makes of them.

#include "kernels/cuda/entry.h"

#include <array>
#include <atomic>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cuda/bodies/all.h"
#include "tests/cuda/model/machine.h"

namespace braid::cuda {
namespace {

struct HostWarp {
  // Last lane first, so that a body cannot get by on ascending order.
  template <class Visitor>
  void ForEachLane(Visitor visit) const {
    for (int lane = kLanes; lane-- > 0;) visit(lane);
  }

  template <class Combine, class Partial>
  auto Reduce(Combine combine, Partial partial) const {
    std::array<decltype(partial(0)), kLanes> values;
    ForEachLane([&](int lane) { values[lane] = partial(lane); });
    for (int distance = kLanes / 2; distance > 0; distance /= 2) {
      for (int lane = 0; lane < distance; ++lane) {
        values[lane] = combine(values[lane], values[lane + distance]);
      }
    }
    return values[0];
  }

  static void Report(const FaultReport& fault) {
    uint32_t none = 0;
    std::atomic_ref(*fault.word).compare_exchange_strong(none, fault.code);
  }

  int64_t index;
  int64_t count;
};

// The pointers that a launch may follow.
using Pointers = std::vector<const void*>;

template <int N>
Pointers PointersOf(const MapArgs<N>& args) {
  Pointers pointers = {args.division_by_zero.word};
  for (const Operand& operand : args.operands) pointers.push_back(operand.data);
  return pointers;
}

Pointers PointersOf(const SoftmaxArgs& args) { return {args.y.data, args.x.data}; }

Pointers PointersOf(const LayerNormArgs& args) {
  if (args.columns.size == 0) return {args.mean, args.inverse_deviation};
  return {args.y.data,    args.x.data, args.scale.data,
          args.bias.data, args.mean,   args.inverse_deviation};
}

Pointers PointersOf(const PointerArrayArgs& args) { return {static_cast<void*>(args.arrays)}; }

Pointers PointersOf(const DirectProductArgs& args) {
  return {args.a.data, args.b.data, args.c.data};
}

bool AllReachable(std::span<const void* const> pointers, int device) {
  model::Machine& machine = model::Machine::Get();
  for (const void* pointer : pointers) {
    if (!machine.Require(pointer == nullptr || machine.Reaches(device, pointer, 1),
                         "a kernel was given memory that its device cannot reach")) {
      return false;
    }
  }
  return true;
}

// One of these for each Args, not each body, which keeps this file quick to compile.
template <class Args>
std::function<void()> Defer(const Args& args, std::vector<std::byte> body, int64_t warps,
                            int device, void (*run)(const void*, const HostWarp&, const Args&)) {
  return [=, body = std::move(body)] {
    if (!AllReachable(PointersOf(args), device)) return;
    for (int64_t warp = warps; warp-- > 0;) run(body.data(), {warp, warps}, args);
  };
}

template <class Body>
void RunWarp(const void* body, const HostWarp& warp, const typename Body::Args& args) {
  (*static_cast<const Body*>(body))(warp, args);
}

template <class Body>
std::function<void()> Launch(void** parameters, int64_t warps, int device) {
  const auto* body = static_cast<const std::byte*>(parameters[1]);
  return Defer(*static_cast<const typename Body::Args*>(parameters[0]), {body, body + sizeof(Body)},
               warps, device, RunWarp<Body>);
}

template <class Body>
constexpr model::Entry kEntry = Launch<Body>;

}  // namespace

const void* FindEntry(const std::type_info& body) {
  const void* entry = nullptr;
  auto find = [&]<class Body>(Body /*candidate*/) {
    if (typeid(Body) == body) entry = static_cast<const void*>(&kEntry<Body>);
  };
  ForEachBody(find);
  return entry;
}

}  // namespace braid::cuda
