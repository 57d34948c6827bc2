#include "tests/support/hostile_device.h"

#include <algorithm>
#include <deque>
#include <random>
#include <utility>
#include <vector>

#include "kernels/cpu/backend.h"

namespace braid::test {
namespace {

using engine::Context;
using engine::Event;
using engine::Kernel;
using engine::LaunchArgs;
using engine::Region;

// NaN as a float, and -1 as an integer.
constexpr std::byte kPoison{0xFF};

bool Overlap(const Region& a, const Region& b) {
  return a.data != nullptr && b.data != nullptr && a.begin < b.end && b.begin < a.end;
}

bool OverlapsAny(const Region& region, std::span<const Region> others) {
  return std::ranges::any_of(others, [&](const Region& other) { return Overlap(region, other); });
}

void Poison(const Region& region) { std::fill(region.begin, region.end, kPoison); }

struct HostileEvent final : Event {
  absl::StatusOr<double> MicrosecondsSince(const Event& /*earlier*/) const override {
    return absl::UnimplementedError("the hostile device has no clock");
  }

  int64_t recorded = 0;
  int64_t completed = 0;
};

// The steps that are queued, and the values that they pass to one another.
class Steps {
 public:
  explicit Steps(engine::Device& cpu)
      : cpu_(cpu), context_(cpu.CreateContext(engine::Role::kCompute).value()) {}

  void AddArena(const engine::Memory& memory, int64_t bytes) {
    arenas_.emplace_back(memory, Region{memory.get(), memory.get(), memory.get() + bytes});
  }

  size_t Add(const Kernel& kernel, const LaunchArgs& args) {
    Step step{&kernel, &args};
    for (const Region& input : args.inputs) {
      for (size_t index = values_.size(); index-- > 0;) {
        if (!Overlap(values_[index].region, input)) continue;
        ++values_[index].users;
        step.uses.push_back(index);
        break;
      }
    }
    for (Value& value : values_) {
      value.reused |=
          OverlapsAny(value.region, args.outputs) || Overlap(value.region, args.scratch);
    }
    for (const Region& output : args.outputs) {
      if (!InArena(output)) continue;
      step.uses.push_back(values_.size());
      values_.push_back({output});
    }
    steps_.push_back(std::move(step));
    return steps_.size() - 1;
  }

  // What an earlier run left in the arena must not pass for this run's results.
  void PoisonTargets() {
    for (const Value& value : values_) Poison(value.region);
  }

  void Start(size_t index) {
    const LaunchArgs& args = *steps_[index].args;
    for (const Region& output : args.outputs) {
      if (!OverlapsAny(output, args.inputs)) Poison(output);
    }
    std::fill(args.scratch.begin, args.scratch.end, Claim(index));
  }

  absl::Status End(size_t index) {
    const Step& step = steps_[index];
    const LaunchArgs& args = *step.args;
    const bool trampled = std::any_of(args.scratch.begin, args.scratch.end,
                                      [&](std::byte byte) { return byte != Claim(index); });
    Poison(args.scratch);
    Context* context = context_.get();
    absl::Status status = context->Launch(*step.kernel, args);
    status.Update(cpu_.Synchronize({&context, 1}));
    Poison(args.scratch);
    if (trampled) std::ranges::for_each(args.outputs, Poison);
    for (size_t use : step.uses) {
      Value& value = values_[use];
      // Only reuse proves a value dead: steps that assign state are queued after the others ran.
      if (--value.users == 0 && value.reused && !OverlapsAny(value.region, args.outputs)) {
        Poison(value.region);
      }
    }
    return status;
  }

  void Clear() {
    steps_.clear();
    values_.clear();
  }

 private:
  struct Step {
    const Kernel* kernel = nullptr;
    const LaunchArgs* args = nullptr;
    std::vector<size_t> uses = {};
  };

  struct Value {
    Region region;
    int users = 1;  // Steps that have yet to end, its writer among them.
    bool reused = false;
  };

  static std::byte Claim(size_t step) { return static_cast<std::byte>(1 + step % 250); }

  bool InArena(const Region& region) const {
    return std::ranges::any_of(arenas_, [&](const auto& arena) {
      return !arena.first.expired() && Overlap(arena.second, region);
    });
  }

  engine::Device& cpu_;
  const std::unique_ptr<Context> context_;
  std::vector<std::pair<std::weak_ptr<std::byte>, Region>> arenas_;
  std::vector<Step> steps_;
  std::vector<Value> values_;
};

class HostileContext final : public Context {
 public:
  explicit HostileContext(Steps& steps) : steps_(steps) {}

  absl::Status Launch(const Kernel& kernel, const LaunchArgs& args) override {
    const size_t step = steps_.Add(kernel, args);
    queue_.push_back({.kind = Command::kStart, .step = step});
    queue_.push_back({.kind = Command::kEnd, .step = step});
    return absl::OkStatus();
  }

  absl::Status Record(Event& event) override {
    auto& own = static_cast<HostileEvent&>(event);
    queue_.push_back({.kind = Command::kRecord, .event = &own, .record = ++own.recorded});
    return absl::OkStatus();
  }

  absl::Status Wait(Event& event) override {
    auto& own = static_cast<HostileEvent&>(event);
    queue_.push_back({.kind = Command::kWait, .event = &own, .record = own.recorded});
    return absl::OkStatus();
  }

  bool drained() const { return queue_.empty(); }

  bool CanAdvance() const {
    if (queue_.empty()) return false;
    const Command& next = queue_.front();
    return next.kind != Command::kWait || next.event->completed >= next.record;
  }

  absl::Status Advance() {
    const Command command = queue_.front();
    queue_.pop_front();
    if (command.kind == Command::kRecord) command.event->completed = command.record;
    if (command.kind == Command::kStart) steps_.Start(command.step);
    return command.kind == Command::kEnd ? steps_.End(command.step) : absl::OkStatus();
  }

 private:
  struct Command {
    enum Kind { kStart, kEnd, kRecord, kWait };

    Kind kind = kStart;
    size_t step = 0;
    HostileEvent* event = nullptr;
    int64_t record = 0;
  };

  Steps& steps_;
  std::deque<Command> queue_;
};

// Steps foul all the bytes that an output spans, so no other output may lie among those.
class Gapless final : public engine::PrepareContext {
 public:
  explicit Gapless(PrepareContext& inner) : inner_(inner) {}

  const engine::Node& node() const override { return inner_.node(); }
  const engine::TensorDesc& input(int index) const override { return inner_.input(index); }
  Tensor constant(int index) const override { return inner_.constant(index); }
  absl::Status RequireInputOrder(int index, std::span<const int64_t> order) override {
    return inner_.RequireInputOrder(index, order);
  }
  absl::Status PackConstant(int index, std::string_view layout, int64_t bytes,
                            const Packer& pack) override {
    return inner_.PackConstant(index, layout, bytes, pack);
  }
  void IgnoreInput(int index) override { inner_.IgnoreInput(index); }
  const engine::TensorDesc& output(int index) const override { return inner_.output(index); }
  void SetOutputOrder(int index, std::span<const int64_t> order) override {
    inner_.SetOutputOrder(index, order);
  }
  void AllowInPlace(int input_index) override { inner_.AllowInPlace(input_index); }
  void SetScratchBytes(int64_t bytes) override { inner_.SetScratchBytes(bytes); }
  int64_t Choose(const engine::Knob& knob) override { return inner_.Choose(knob); }

 private:
  PrepareContext& inner_;
};

class HostileDevice final : public engine::Device {
 public:
  explicit HostileDevice(uint64_t seed)
      : cpu_(cpu::CpuBackend().open(0, {.threads = 1}).value()), steps_(*cpu_), random_(seed) {}

  engine::Place place() const override { return cpu_->place(); }
  engine::DeviceRates rates() const override { return cpu_->rates(); }
  engine::DeviceTraits traits() const override { return cpu_->traits(); }
  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    return cpu_->Supports(graph, node);
  }
  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    Gapless gapless(context);
    return cpu_->Prepare(gapless);
  }

  absl::StatusOr<engine::Memory> Allocate(int64_t bytes, engine::MemoryUse use) override {
    BRAID_ASSIGN_OR_RETURN(engine::Memory memory, cpu_->Allocate(bytes, use));
    std::fill_n(memory.get(), bytes, kPoison);
    if (use == engine::MemoryUse::kArena) steps_.AddArena(memory, bytes);
    return memory;
  }

  absl::Status Write(std::byte* target, std::span<const std::byte> source) override {
    return cpu_->Write(target, source);
  }

  absl::StatusOr<std::unique_ptr<Context>> CreateContext(engine::Role /*role*/) override {
    return std::make_unique<HostileContext>(steps_);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent(bool /*timed*/) override {
    return std::make_unique<HostileEvent>();
  }

  absl::Status Synchronize(std::span<Context* const> contexts) override {
    std::vector<HostileContext*> by_favor;
    for (Context* context : contexts) by_favor.push_back(static_cast<HostileContext*>(context));
    steps_.PoisonTargets();
    // The most favored stream that can advance does. Favor changes at every turn, or seldom.
    const uint64_t turns_per_change = uint64_t{1} << (2 * (random_() % 4));
    absl::Status status;
    for (bool first = true;; first = false) {
      if (first || random_() % turns_per_change == 0) std::ranges::shuffle(by_favor, random_);
      const auto stream = std::ranges::find_if(by_favor, &HostileContext::CanAdvance);
      if (stream == by_favor.end()) break;
      status.Update((*stream)->Advance());
    }
    steps_.Clear();
    if (std::ranges::all_of(by_favor, &HostileContext::drained)) return status;
    return absl::InternalError("the streams are deadlocked");
  }

 private:
  const std::unique_ptr<engine::Device> cpu_;
  Steps steps_;
  std::mt19937_64 random_;
};

}  // namespace

std::unique_ptr<engine::Device> CreateHostileDevice(uint64_t seed) {
  return std::make_unique<HostileDevice>(seed);
}

}  // namespace braid::test
