#ifndef BRAID_ENGINE_RUNTIME_VALUE_TABLE_H_
#define BRAID_ENGINE_RUNTIME_VALUE_TABLE_H_

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/runtime/fallback.h"
#include "engine/runtime/kernel_request.h"
#include "engine/runtime/program_builder.h"

namespace braid::engine {

// Where each value of a graph lies while that is lowered. It adds the steps that bring a value to
// the memory and the layout that a reader needs.
class ValueTable {
 public:
  ValueTable(const Graph& graph, ProgramBuilder& builder, ConstantStore& constants,
             bool shares_host_memory)
      : graph_(graph),
        builder_(builder),
        constants_(constants),
        shares_host_memory_(shares_host_memory),
        items_(graph.values.size()) {}

  const std::string& Name(ValueId id) const { return graph_.values[id].name; }
  TensorDesc RowMajor(ValueId id) const;

  // A constant has none until it is needed.
  std::optional<Item>& operator[](ValueId id) { return items_[id]; }

  // The value in the device's memory. What starts elsewhere goes there when it is first needed.
  absl::StatusOr<Item> Resident(ValueId id);
  // The value, dense in `order`. Its readers share one copy.
  absl::StatusOr<Item> Dense(ValueId id, const Shape& order);
  absl::StatusOr<Item> DenseRowMajor(ValueId id);
  absl::StatusOr<Item> CopyOf(ValueId id, const Item& item, const Shape& order);

  // The value as a kernel has asked for it.
  absl::StatusOr<Item> Provide(ValueId id, const KernelRequest::Input& wish);
  // The same for a fallback step, which has been shown a dense layout.
  absl::StatusOr<Item> ProvideOnHost(ValueId id, const KernelRequest::Input& wish,
                                     Fallback& fallback);

 private:
  bool IsPlainInput(const Item& item);
  bool IsOnHost(const Item& item);

  const Graph& graph_;
  ProgramBuilder& builder_;
  ConstantStore& constants_;
  const bool shares_host_memory_;
  std::vector<std::optional<Item>> items_;
  std::map<std::pair<ValueId, Shape>, Item> dense_copies_;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_RUNTIME_VALUE_TABLE_H_
