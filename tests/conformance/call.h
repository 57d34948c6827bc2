// Prepares and launches one kernel without the engine, which a fake PrepareContext stands in for.

#ifndef BRAID_TESTS_CONFORMANCE_CALL_H_
#define BRAID_TESTS_CONFORMANCE_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/device/device.h"
#include "tests/conformance/array.h"

namespace braid::conformance {

class Operand;

// An input, with the strides that it has before the kernel asks for others.
struct Input {
  static Input RowMajor(Array array);
  static Input ChannelsLast(Array array);
  static Input Ordered(Array array, const Shape& order);
  static Input Constant(Array array);
  // Row-major, in another order, or also with gaps, reversed axes and zero strides.
  static Input Anyhow(Array array, Random& random);

  Array array;
  Shape strides;
  bool constant = false;
};

// Strides in any order, with gaps and reversed axes, under which no two elements overlap.
Shape ScatteredStrides(const Shape& shape, Random& random);

struct Call {
  // Such as "Add (float32 [2, 3] by [3, 1]) (float32 [3] by [1], constant)".
  std::string Describe() const;

  std::string op;
  std::vector<std::optional<Input>> inputs;
  Attributes attributes = {};  // Settled.
  // Their types and shapes. Only a Copy's may be other than row-major.
  std::vector<engine::TensorDesc> outputs = {};
};

// What a kernel settled while it was prepared.
struct Preparation {
  struct Packed {
    std::string layout;
    std::vector<std::byte> bytes;
  };
  struct InputUse {
    engine::TensorDesc desc;
    bool copied = false;  // The kernel asked for a layout that the input did not have.
    bool ignored = false;
    bool in_place = false;
    std::optional<Packed> packed = {};
  };

  std::vector<InputUse> inputs;
  std::vector<engine::TensorDesc> outputs;
  int64_t scratch_bytes = 0;
  std::string choices;  // The knobs and the gaps that the kernel offered, and what it got.
  std::unique_ptr<engine::Kernel> kernel;
};

// With `vary`, each knob is drawn from its whole range, and a result that may have gaps gets some.
absl::StatusOr<Preparation> Prepare(engine::Device& device, const Call& call,
                                    Random* vary = nullptr);

// What a launch needs beside its operands. Both are slow to make on a GPU, so a test's calls share
// them, one after another.
struct Launcher {
  static absl::StatusOr<Launcher> Create(engine::Device& device);

  std::shared_ptr<engine::Context> context;
  engine::Memory error_words;
};

// A prepared kernel with memory for its operands. The device and the preparation must outlive it.
class BoundCall {
 public:
  struct Options {
    int64_t misalignment = 0;            // Of inputs and outputs, in elements.
    int in_place_input = -1;             // The input whose bytes output 0 gets.
    const Launcher* launcher = nullptr;  // Without one, the call makes its own.
  };

  static absl::StatusOr<std::unique_ptr<BoundCall>> Bind(engine::Device& device, const Call& call,
                                                         const Preparation& prepared,
                                                         const Options& options);
  ~BoundCall();

  // Returns once the kernel has finished.
  absl::Status Launch();
  // For callers that queue launches themselves.
  const engine::LaunchArgs& args() const { return args_; }

  // Fails if the kernel wrote to an input, or outside its outputs and scratch.
  absl::Status CheckBounds() const;
  std::vector<Array> Outputs() const;
  std::optional<engine::Fault> fault() const;

 private:
  BoundCall(engine::Device& device, const engine::Kernel& kernel);

  engine::Device& device_;
  const engine::Kernel& kernel_;
  Launcher launcher_;
  std::vector<Operand> read_;
  std::vector<std::vector<std::byte>> snapshots_;  // Of `read_`.
  std::vector<Operand> written_;                   // The outputs, and then scratch.
  std::vector<engine::Region> inputs_;
  std::vector<engine::Region> outputs_;
  engine::LaunchArgs args_;
};

}  // namespace braid::conformance

#endif  // BRAID_TESTS_CONFORMANCE_CALL_H_
