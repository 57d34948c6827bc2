// Kernels that write their results straight into a concatenation.

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "braid/graph_builder.h"
#include "engine/api/access.h"
#include "engine/session/rank_session.h"
#include "tests/support/forwarding_device.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::TensorDesc;

// Negates floats of rank 3, through any strides.
class Negation final : public engine::Kernel {
 public:
  Negation(TensorDesc from, TensorDesc to) : from_(std::move(from)), to_(std::move(to)) {}

  absl::Status Launch(engine::Context& /*context*/, const engine::LaunchArgs& args) const override {
    for (int64_t i = 0; i < to_.size(); ++i) {
      const auto offset = [&](const TensorDesc& d) {
        return i / d.shape[2] / d.shape[1] * d.strides[0] +
               i / d.shape[2] % d.shape[1] * d.strides[1] + i % d.shape[2] * d.strides[2];
      };
      args.output<float>(0)[offset(to_)] = -args.input<float>(0)[offset(from_)];
    }
    return absl::OkStatus();
  }

 private:
  const TensorDesc from_;
  const TensorDesc to_;
};

// A CPU on which Neg negates into channels-last memory, and Abs into row-major. Both allow gaps.
class WindowDevice final : public ForwardingDevice {
 public:
  WindowDevice() : WindowDevice(Must(engine::LinkedBackends().front().open(0, {.threads = 2}))) {}

  engine::KernelOr Prepare(engine::PrepareContext& context) override {
    const std::string& op = context.node().op;
    if (op != "Neg" && op != "Abs") return cpu_->Prepare(context);
    if (op == "Neg") context.SetOutputOrder(0, engine::ChannelsLastOrder(3));
    context.AllowGapsInOutput();
    context.AllowInPlace(0);
    return std::make_unique<Negation>(context.input(0), context.output(0));
  }

  bool Supports(const engine::Graph& graph, const engine::Node& node) const override {
    return !node.op.starts_with("Fused") && cpu_->Supports(graph, node);
  }

 private:
  explicit WindowDevice(std::unique_ptr<Device> cpu)
      : ForwardingDevice(*cpu), cpu_(std::move(cpu)) {}

  const std::unique_ptr<Device> cpu_;
};

// A graph, and what its values hold.
class Model {
 public:
  struct Known {
    Value value;
    std::vector<int64_t> shape;
    std::vector<float> elements;
  };

  Model() { inputs_.Set("x", RandomFloats({2, 16, 16}, 1)); }

  Known Input() {
    return {g_.Input("x", kFloat32, {2, 16, 16}), {2, 16, 16}, ToVector(inputs_["x"])};
  }

  Known Apply(std::string_view op, Known x) {
    x.value = g_.Op(op, {x.value});
    for (float& element : x.elements) element = op == "Relu" ? std::max(element, 0.0F) : -element;
    return x;
  }

  Known Concat(const std::vector<Known>& parts, int axis) {
    Known whole{{}, parts[0].shape, {}};
    whole.shape[axis] = 0;
    std::vector<Value> values;
    for (const Known& part : parts) {
      values.push_back(part.value);
      whole.shape[axis] += part.shape[axis];
    }
    whole.value = g_.Concat(values, axis);
    const int64_t rows = engine::ElementCount(std::span(whole.shape).first(axis));
    for (int64_t row = 0; row < rows; ++row) {
      for (const Known& part : parts) {
        const int64_t length = std::ssize(part.elements) / rows;
        const auto first = part.elements.begin() + row * length;
        whole.elements.insert(whole.elements.end(), first, first + length);
      }
    }
    return whole;
  }

  void Output(const Known& x) {
    const std::string name = absl::StrCat("y", expected_.size());
    g_.Output(name, x.value);
    expected_.Set(name, Floats(x.shape, x.elements));
  }

  // Checks the results, and returns the plan.
  engine::Plan Run(int streams) {
    const auto session = Must(
        engine::RankSession::Create(engine::Access::Source(Must(g_.Build())), {.streams = streams},
                                    engine::LinkedBackends(), std::make_unique<WindowDevice>()));
    EXPECT_TRUE(SameBits(Must(session->Run(inputs_)), expected_));
    return session->Describe(*Must(session->Compile(inputs_)), {});
  }

 private:
  GraphBuilder g_;
  TensorMap inputs_;
  TensorMap expected_;
};

int64_t Count(const engine::Plan& plan, std::string_view op) {
  return std::ranges::count(plan.steps, op, &engine::Plan::Step::op);
}

TEST(ConcatTest, InterleavedPartsNeedNoCopyAndNoWait) {
  Model m;
  const Model::Known x = m.Input();
  m.Output(m.Concat({m.Apply("Abs", x), m.Apply("Abs", x)}, 2));
  const engine::Plan plan = m.Run(2);
  ASSERT_EQ(plan.steps.size(), 2);
  EXPECT_NE(plan.steps[0].stream, plan.steps[1].stream);
  EXPECT_TRUE(plan.steps[1].waits.empty());
  EXPECT_EQ(plan.ArenaBytes(), 0);
}

TEST(ConcatTest, NestedOnesShareOneStorage) {
  Model m;
  Model::Known all = m.Apply("Neg", m.Input());
  for (int layer = 0; layer < 4; ++layer) all = m.Concat({all, m.Apply("Neg", all)}, 1);
  m.Output(m.Apply("Abs", all));
  const engine::Plan plan = m.Run(1);
  EXPECT_EQ(plan.steps.size(), 6);
  EXPECT_EQ(plan.ArenaBytes(), all.elements.size() * sizeof(float));
}

TEST(ConcatTest, OtherPartsAreCopiedRowByRow) {
  Model m;
  const Model::Known x = m.Input();
  const Model::Known placed = m.Apply("Neg", x);
  const Model::Known in_another_order = m.Apply("Abs", x);
  m.Output(m.Concat({x, in_another_order, placed, placed}, 1));
  m.Output(placed);
  EXPECT_EQ(Count(m.Run(2), "Concat"), 2);
}

TEST(ConcatTest, RandomGraphsMatchTheReference) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Model m;
    std::vector<Model::Known> values = {m.Input()};
    const auto pick = [&] {
      return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 6)];
    };
    while (values.size() < 20) {
      const Model::Known x = pick();
      if (random() % 3 > 0 || x.elements.size() > 4096) {
        values.push_back(m.Apply(std::array{"Neg", "Neg", "Abs", "Relu"}[random() % 4], x));
        continue;
      }
      const int axis = random() % 2 == 0 ? 1 : static_cast<int>(random() % 3);
      std::vector<Model::Known> parts = {x};
      for (int i = 0; i < 3; ++i) {
        const Model::Known other = pick();
        std::vector<int64_t> shape = other.shape;
        shape[axis] = x.shape[axis];
        if (shape == x.shape) parts.push_back(other);
      }
      values.push_back(m.Concat(parts, axis));
    }
    for (const Model::Known& value : values) {
      if (&value == &values.back() || random() % 4 == 0) m.Output(value);
    }
    m.Run(1 + static_cast<int>(seed % 3));
  }
}

}  // namespace
}  // namespace braid::test
