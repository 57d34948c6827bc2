#include "engine/lower/recent_kernels.h"

#include <algorithm>
#include <type_traits>
#include <utility>
#include <variant>

namespace braid::engine {
namespace {

// Enough for the steps of one layer.
constexpr size_t kMaxRecentKernels = 12;

bool IsSameAttribute(const Attributes::value_type& a, const Attributes::value_type& b) {
  const auto same = []<class A, class B>(const A& x, const B& y) {
    if constexpr (std::is_same_v<A, B> && !std::is_same_v<A, Tensor>) {
      return x == y;
    } else {
      return false;
    }
  };
  return a.first == b.first && std::visit(same, a.second, b.second);
}

}  // namespace

const RecentKernels::Prepared* RecentKernels::Find(const KernelRequest& request) const {
  const Node& node = request.node();
  const auto same_input = [](const KernelRequest::Input& a, const KernelRequest::Input& b) {
    return a.ignored == b.ignored && !b.constant.has_value() && AreIdentical(a.desc, b.desc);
  };
  for (const auto& [asked, prepared] : entries_) {
    const Node& other = prepared.request.node();
    bool serves = other.op == node.op && other.outputs.size() == node.outputs.size() &&
                  std::ranges::equal(asked, request.inputs(), same_input);
    for (int i = 0; serves && i < std::ssize(node.outputs); ++i) {
      const TensorDesc& output = prepared.request.output(i);
      serves = node.HasOutput(i) == other.HasOutput(i) && output.dtype == request.output(i).dtype &&
               output.shape == request.output(i).shape;
    }
    if (serves && std::ranges::equal(other.attributes, node.attributes, IsSameAttribute)) {
      return &prepared;
    }
  }
  return nullptr;
}

void RecentKernels::Add(std::vector<KernelRequest::Input> asked, Prepared prepared) {
  if (std::ranges::any_of(asked, [](const auto& input) { return input.constant.has_value(); }))
    return;
  if (entries_.size() == kMaxRecentKernels) entries_.pop_back();
  entries_.push_front({std::move(asked), std::move(prepared)});
}

}  // namespace braid::engine
