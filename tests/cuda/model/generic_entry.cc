// Runs the generic kernels on the host, in place of what nvcc makes of them.

#include <functional>
#include <variant>

#include "kernels/cuda/generic/entry.h"
#include "tests/cuda/model/fibers.h"
#include "tests/cuda/model/machine.h"

namespace braid::cuda {
namespace {

void RunGrid(const GenericArgs& args, const generic::AnyBody& any, int64_t warps, int device) {
  model::Machine& machine = model::Machine::Get();
  const auto reaches = [&](const void* pointer) {
    return pointer == nullptr || machine.Reaches(device, pointer, 1);
  };
  bool reachable = reaches(args.operands.scratch) && reaches(args.out_of_range.word);
  for (const generic::Operand& operand : args.operands.of) reachable &= reaches(operand.data);
  if (!machine.Require(warps % kBlockWarps == 0, "a body's blocks are not whole") ||
      !machine.Require(reachable, "a kernel was given memory that its device cannot reach")) {
    return;
  }
  model::RunPlainly(model::Grid{warps / kBlockWarps}, machine.random,
                    [&](const model::PlainThread& thread) {
                      std::visit([&](const auto& body) { RunItems(thread, args, body); }, any);
                    });
}

std::function<void()> Defer(const GenericArgs& args, const generic::AnyBody& body, int64_t warps,
                            int device) {
  return [=] { RunGrid(args, body, warps, device); };
}

template <class Body>
std::function<void()> Launch(void** parameters, int64_t warps, int device) {
  return Defer(*static_cast<const GenericArgs*>(parameters[0]),
               *static_cast<const Body*>(parameters[1]), warps, device);
}

template <class Body>
constexpr model::Entry kEntry = Launch<Body>;

}  // namespace

const void* FindGenericEntry(const generic::AnyBody& body) {
  return std::visit(
      []<class Body>(const Body& /*held*/) { return static_cast<const void*>(&kEntry<Body>); },
      body);
}

}  // namespace braid::cuda
