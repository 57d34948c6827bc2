// Tunes real sessions, on a CPU whose Softmax has knobs that make it plainly slower or faster.

#include "engine/tuning/tuner.h"

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "braid/graph_builder.h"
#include "engine/api/access.h"
#include "engine/compile/choices/tuning_file.h"
#include "engine/device/cpu/cpu_device.h"
#include "gmock/gmock.h"
#include "kernels/cpu/backend.h"
#include "tests/support/helpers.h"
#include "tests/tuning/files.h"

namespace braid::test {
namespace {

using engine::KnobValues;
using ::testing::HasSubstr;

// The delay is a sleep, so that a busy machine hardly changes it.
class SlowKernel final : public engine::Kernel {
 public:
  SlowKernel(std::unique_ptr<Kernel> inner, int ms) : inner_(std::move(inner)), delay_(ms) {}

  absl::Status Launch(engine::Context& context, const engine::LaunchArgs& args) const override {
    std::this_thread::sleep_for(delay_);
    return inner_->Launch(context, args);
  }

 private:
  const std::unique_ptr<Kernel> inner_;
  const std::chrono::milliseconds delay_;
};

// Algorithm 1 is slower than 0, except with 24 rows to a tile. Algorithm 2 needs much scratch.
class KnobbedKernels final : public engine::CpuKernels {
 public:
  explicit KnobbedKernels(KnobValues& last) : last_(last) {}

  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    return real_->Supports(graph, node);
  }

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    if (context.node().op != "Softmax") return real_->Prepare(context);
    const int64_t algorithm = context.Choose({.name = "algorithm", .most = 2});
    last_ = {{"algorithm", algorithm}};
    int ms = algorithm == 0 ? 16 : 32;
    if (algorithm == 1) {
      last_["rows"] = context.Choose({"rows", 48, 24, 48, context.input(0).shape[0]});
      ms = last_["rows"] == 24 ? 2 : 24;
    }
    engine::KernelOr kernel = real_->Prepare(context);
    if (!kernel.ok()) return kernel;
    if (algorithm == 2) context.SetScratchBytes(1 << 24);
    return std::make_unique<SlowKernel>(*std::move(kernel), ms);
  }

 private:
  const std::unique_ptr<CpuKernels> real_ = cpu::CreateKernels(2);
  KnobValues& last_;
};

Graph Branches(int count) {
  GraphBuilder g;
  for (int i = 0; i < count; ++i) {
    g.Output(absl::StrCat("y", i), g.Softmax(g.Input(absl::StrCat("x", i), kFloat32, {96, 8})));
  }
  return Must(g.Build());
}

TensorMap InputsOf(const Graph& graph) {
  TensorMap inputs;
  for (const ValueInfo& input : graph.inputs()) inputs.Set(input.name, RandomFloats({96, 8}, 1));
  return inputs;
}

class TunerTest : public testing::Test {
 protected:
  struct Use {
    TensorMap outputs;
    int streams = 0;
    std::string warnings;
  };

  absl::StatusOr<engine::Tuned> Tune(const Graph& graph, const TuneOptions& options = {},
                                     const engine::OtherDefaults& defaults = {}) {
    return engine::RunTuner(
        {engine::Access::Source(graph), InputsOf(graph), options_, backends_, defaults}, options);
  }

  Use RunOnce(const Graph& graph) {
    testing::internal::CaptureStderr();
    const auto session =
        Must(engine::RankSession::Create(engine::Access::Source(graph), options_, backends_));
    TensorMap outputs = Must(session->Run(InputsOf(graph)));
    const int streams =
        session->Describe(*Must(session->Compile(InputsOf(graph))), {}).ComputeStreams();
    return {std::move(outputs), streams, testing::internal::GetCapturedStderr()};
  }

  const KnobValues defaults_ = {{"algorithm", 0}};
  const KnobValues best_ = {{"algorithm", 1}, {"rows", 24}};
  KnobValues last_;  // Of the latest Softmax to be prepared.
  std::string hardware_ = "Test CPU";
  SessionOptions options_ = {.devices = "cpu", .threads = 2, .tuning_file = NewPath()};
  const std::vector<engine::Backend> backends_ = {
      {.list = [this] { return std::vector{hardware_}; },
       .open =
           [this](int index, const engine::DeviceOptions& options) {
             return engine::CreateCpuDevice(index, options.threads,
                                            std::make_unique<KnobbedKernels>(last_));
           }}};
};

TEST_F(TunerTest, SavesTheWinnersWhichLaterSessionsFollow) {
  const Graph graph = Branches(1);
  const Use untuned = RunOnce(graph);
  EXPECT_THAT(untuned.warnings, HasSubstr("no such file"));
  // So one candidate fails.
  options_.memory_limit = 1 << 20;
  int64_t calls = 0;
  const TuneReport report = Must(Tune(graph, {.on_progress =
                                                  [&](const TuneReport& so_far) {
                                                    EXPECT_EQ(so_far.trials, ++calls);
                                                    EXPECT_GE(so_far.planned_trials, so_far.trials);
                                                  }}))
                                .report;
  EXPECT_EQ(report.trials, calls);
  EXPECT_EQ(report.changes, 2);
  EXPECT_LT(report.tuned_ms, report.default_ms);
  const Use tuned = RunOnce(graph);
  EXPECT_EQ(tuned.warnings, "");
  EXPECT_EQ(last_, best_);
  EXPECT_TRUE(SameBits(tuned.outputs, untuned.outputs));

  // Neither another model, nor a search that has no time to find them again, loses them.
  const std::string saved = Contents(options_.tuning_file);
  EXPECT_EQ(Must(Tune(graph, {std::chrono::seconds(0)})).report.changes, 2);
  EXPECT_EQ(Contents(options_.tuning_file), saved);
  EXPECT_EQ(Must(Tune(Branches(2), {std::chrono::seconds(0)})).report.changes, 0);
  EXPECT_EQ(RunOnce(Branches(2)).warnings, "");
  EXPECT_EQ(last_, defaults_);
  RunOnce(graph);
  EXPECT_EQ(last_, best_);
}

TEST_F(TunerTest, RecoversFromBadKnobsAndBadStreams) {
  const engine::OtherDefaults bad = {[](const engine::Knob& knob) { return knob.most; },
                                     engine::StreamChoice{1}};
  const engine::Choices choices = Must(Tune(Branches(2), {}, bad)).choices;
  ASSERT_EQ(choices.kernels.size(), 1);
  EXPECT_EQ(choices.kernels.begin()->second, best_);
  ASSERT_EQ(choices.plans.size(), 1);
  EXPECT_EQ(choices.plans.begin()->second.streams, 2);
}

TEST_F(TunerTest, ASessionFollowsVersion1) {
  options_.tuning_file = "tests/tuning/tuning_v1.json";
  const Use use = RunOnce(Branches(2));
  EXPECT_EQ(use.warnings, "");
  EXPECT_EQ(last_, best_);
  EXPECT_EQ(use.streams, 2);
  options_.streams = 1;
  EXPECT_EQ(RunOnce(Branches(2)).streams, 1);
}

TEST_F(TunerTest, ADamagedOrForeignFileGivesAWarningAndTheDefaults) {
  const std::string good = Contents("tests/tuning/tuning_v1.json");
  const auto expect = [&](std::string_view from, std::string_view to, const char* warning) {
    Put(options_.tuning_file, absl::StrReplaceAll(good, {{from, to}}));
    last_.clear();
    EXPECT_THAT(RunOnce(Branches(2)).warnings, HasSubstr(warning));
    EXPECT_EQ(last_, defaults_) << warning;
  };
  expect("}", "", "damaged");
  expect("\"version\": 1", "\"version\": 7", "version 7");
  expect("Test CPU", "Other CPU", "this hardware (Test CPU)");
  expect("\"threads\": 2", "\"threads\": 3", "threads = 2");
  expect("\"model\": \"", "\"model\": \"0", "this model");
  expect("fp32", "bf16", "this model in fp32");
  expect("\"algorithm\": 1", "\"algorithm\": 3", "is 3, but must be from 0 to 2");
}

TEST_F(TunerTest, RefusesBeforeItMeasures) {
  const Graph graph = Branches(1);
  Put(options_.tuning_file, "precious");
  EXPECT_TRUE(Fails(Tune(graph), StatusCode::kInvalidArgument, "left as it is"));
  EXPECT_EQ(Contents(options_.tuning_file), "precious");
  EXPECT_TRUE(
      Fails(Tune(graph, {std::chrono::seconds(-1)}), StatusCode::kInvalidArgument, "budget"));
  options_.devices = "cpu:0,cpu:1";
  EXPECT_TRUE(Fails(Tune(graph), StatusCode::kUnimplemented, "one device"));
  EXPECT_TRUE(last_.empty());
}

TEST_F(TunerTest, TrialsLeaveTheGraphsStateAlone) {
  GraphBuilder g;
  const Value count = g.State("count", Floats({1}, {5}));
  g.Assign(count, g.Add(count, g.Scalar(1)));
  g.Output("before", count);
  const Graph graph = Must(g.Build());
  EXPECT_TRUE(Succeeds(Tune(graph)));
  EXPECT_EQ(ToVector(RunOnce(graph).outputs["before"]), std::vector<float>{5});
}

}  // namespace
}  // namespace braid::test
