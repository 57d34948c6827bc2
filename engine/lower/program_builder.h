#ifndef BRAID_ENGINE_LOWER_PROGRAM_BUILDER_H_
#define BRAID_ENGINE_LOWER_PROGRAM_BUILDER_H_

#include <array>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "engine/lower/constant_store.h"
#include "engine/lower/program.h"

namespace braid::engine {

// A tensor within a storage. An empty one has none.
struct BufferView {
  TensorDesc desc = {};
  int storage = Program::kNoStorage;
  int64_t offset = 0;  // Of the first element, in bytes.
  // For a window and its views, whose span may hold other windows: the bytes that are its own.
  std::optional<Use> footprint = {};

  // A stretch of a buffer whose footprint is all its elements, along the axis of its runs.
  BufferView Window(int64_t axis, int64_t start, int64_t extent) const;
  Program::Operand operand() const { return {storage, offset, desc.ByteSpan()}; }
};

inline TensorDesc RawBytes(int64_t bytes) { return TensorDesc::RowMajor(kUInt8, {bytes}); }

// Appends storages and steps to a program, and makes the steps that only move elements.
class ProgramBuilder {
 public:
  ProgramBuilder(Device& device, ConstantStore& constants)
      : device_(device), constants_(constants) {}

  Program& program() { return program_; }
  Storage& storage(const BufferView& buffer) { return program_.workload.storages[buffer.storage]; }
  bool IsKind(const BufferView& buffer, BufferKind kind) {
    return buffer.storage != Program::kNoStorage && storage(buffer).kind == kind;
  }

  // Storage for a tensor with no negative stride. A name that is taken gets a suffix.
  BufferView AddBuffer(std::string_view name, const TensorDesc& desc,
                       BufferKind kind = BufferKind::kTemporary, Program::Home home = {});
  // The same in host memory, for a fallback step.
  BufferView AddHostBuffer(std::string_view name, const TensorDesc& desc,
                           BufferKind kind = BufferKind::kTemporary, Program::Home home = {});

  // Fills in the task's reads and writes, and the step's operands.
  void AddStep(Task task, Program::Step step, std::span<const BufferView> inputs,
               std::span<const BufferView> outputs, const BufferView& scratch = {});

  // A Copy, an Upload or a Download, of a tensor that has elements. The last two need one dense
  // layout on both sides.
  absl::Status Move(std::string_view op, const std::string& name, const BufferView& from,
                    const BufferView& to);

  // One step that fills `whole` with `parts`, one after another along `axis`.
  absl::Status Join(const Node& node, std::span<const BufferView> parts, int64_t axis,
                    const BufferView& whole);

  // Puts the steps in the order of their phases.
  Program Finish();

  // How many storages and steps have been added.
  struct Cursor {
    size_t storages = 0;
    size_t steps = 0;

    bool operator==(const Cursor&) const = default;
  };
  Cursor cursor() const { return cursor_; }

  // Takes back the finished program. What is added then replaces what was added at the cursor.
  void Reopen(Program program) { program_ = std::move(program); }
  void Seek(Cursor cursor) { cursor_ = cursor; }
  // Start to fetch the steps that were added between two cursors, and then what those point to.
  void PrefetchSteps(Cursor begin, Cursor end) const;
  void PrefetchListsOfSteps(Cursor begin, Cursor end) const;
  // Whether something added since could not take the place of what was there.
  bool diverged() const { return diverged_; }
  void Diverge() { diverged_ = true; }
  bool is_reopened() const { return finished_; }

 private:
  // Hashes are enough, since a collision only adds a suffix. Kept together, they stay in the cache.
  struct TakenNames {
    bool Take(std::string_view name) {
      return hashes.insert(std::hash<std::string_view>()(name)).second;
    }

    std::pmr::monotonic_buffer_resource memory;
    std::pmr::unordered_set<size_t> hashes{&memory};
  };

  using SharedKernel = absl::StatusOr<std::shared_ptr<const Kernel>>;

  struct CopiedAs {
    TensorDesc from;
    TensorDesc to;
    std::shared_ptr<const Kernel> kernel;
  };

  SharedKernel PrepareMove(std::string_view op, const std::string& name, const TensorDesc& from,
                           const TensorDesc& to);
  SharedKernel PrepareCopy(const std::string& name, const TensorDesc& from, const TensorDesc& to);
  SharedKernel PrepareJoin(const Node& node, std::span<const BufferView> parts, int64_t axis,
                           const TensorDesc& whole);
  Phase PhaseOfMove(std::string_view op, const BufferView& from, const BufferView& to);

  Device& device_;
  ConstantStore& constants_;
  Program program_;
  std::unique_ptr<TakenNames> names_ = std::make_unique<TakenNames>();
  Cursor cursor_;
  // The last few: every layer copies its keys and its values alike.
  std::array<CopiedAs, 8> copies_;
  size_t next_copy_ = 0;
  bool finished_ = false;
  bool diverged_ = false;
  std::vector<size_t> positions_;  // Of the steps as they were added, in the finished program.
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_LOWER_PROGRAM_BUILDER_H_
