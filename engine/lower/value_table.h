#ifndef BRAID_ENGINE_LOWER_VALUE_TABLE_H_
#define BRAID_ENGINE_LOWER_VALUE_TABLE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/lower/fallback.h"
#include "engine/lower/kernel_request.h"
#include "engine/lower/program_builder.h"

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
        buffers_(graph.values.size()),
        resident_(graph.values.size()) {}

  const std::string& Name(ValueId id) const { return graph_.values[id].name; }
  TensorDesc RowMajor(ValueId id) const;

  // Where the value is made or given. A constant has none.
  std::optional<BufferView>& operator[](ValueId id) { return buffers_[id]; }

  // The value in the device's memory. What starts elsewhere goes there when it is first needed.
  absl::StatusOr<BufferView> Resident(ValueId id);
  // The value, dense in `order`. Its readers share one copy.
  absl::StatusOr<BufferView> Dense(ValueId id, const Shape& order);
  absl::StatusOr<BufferView> DenseRowMajor(ValueId id);
  absl::StatusOr<BufferView> CopyOf(ValueId id, const BufferView& buffer, const Shape& order);

  // The value as a kernel has asked for it.
  absl::StatusOr<BufferView> Provide(ValueId id, const KernelRequest::Input& wish);
  // The same for a fallback step, which has been shown a dense layout.
  absl::StatusOr<BufferView> ProvideOnHost(ValueId id, const KernelRequest::Input& wish,
                                           Fallback& fallback);

  // Lowering goes by stages, and may go through some again. What the calls above add serves later
  // stages too, so a stage that is repeated must add the same again.
  void BeginStage(size_t stage);
  size_t added_in_stage() const { return added_in_stage_; }

 private:
  struct Shared {
    BufferView buffer;
    size_t stage = 0;
    int64_t visit = 0;  // Which call of BeginStage it was added after.
  };

  bool IsAtHand(const std::unique_ptr<Shared>& shared) const;
  BufferView Share(std::unique_ptr<Shared>& shared, const BufferView& buffer);
  bool IsPlainInput(const BufferView& buffer);
  bool IsOnHost(const BufferView& buffer);

  const Graph& graph_;
  ProgramBuilder& builder_;
  ConstantStore& constants_;
  const bool shares_host_memory_;
  std::vector<std::optional<BufferView>> buffers_;
  std::vector<std::unique_ptr<Shared>> resident_;
  std::map<std::pair<ValueId, Shape>, std::unique_ptr<Shared>> dense_copies_;
  std::map<const std::byte*, std::unique_ptr<Shared>> packed_;
  size_t stage_ = 0;
  int64_t visit_ = 0;
  size_t added_in_stage_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_VALUE_TABLE_H_
