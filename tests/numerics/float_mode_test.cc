// Results do not depend on the caller's floating-point mode, which it keeps.

#include <xmmintrin.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "braid/braid.h"
#include "tests/numerics/support.h"

namespace braid::test {
namespace {

constexpr unsigned kFlushToZero = 0x8040;  // With denormals-are-zero.
constexpr unsigned kModes[] = {kFlushToZero, _MM_ROUND_UP, _MM_ROUND_TOWARD_ZERO | kFlushToZero};

// Calls `work` with these bits set in MXCSR.
template <class Work>
auto InMode(unsigned bits, const Work& work) {
  const unsigned before = _mm_getcsr();
  const unsigned mode = (before & ~_MM_EXCEPT_MASK) | bits;
  _mm_setcsr(mode);
  auto result = work();
  const unsigned after = _mm_getcsr();
  _mm_setcsr(before);
  EXPECT_EQ(after, mode);
  return result;
}

// 2^-130 and 2^-140 are subnormal, and 1 + 2^-30 is not a float.
TEST(FloatModeTest, RunsAndFoldingIgnoreTheModeOfEveryCaller) {
  constexpr int64_t kCount = 1 << 17;
  const auto filled = [](float x) { return Floats({kCount}, std::vector<float>(kCount, x)); };
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {"n"});
  g.Output("product", g.Mul(x, g.Scalar(0x1p-10F)));
  g.Output("sum", g.Add(g.Mul(x, g.Scalar(0x1p100F)), g.Scalar(1)));
  g.Output("folded", g.Mul(g.Scalar(0x1p-130F), g.Scalar(0x1p-10F)));
  const TensorMap inputs = {{"x", filled(0x1p-130F)}};
  const TensorMap expected = {
      {"product", filled(0x1p-140F)}, {"sum", filled(1)}, {"folded", Floats({}, {0x1p-140F})}};
  SessionOptions options = OnTestDevice();
  options.threads = 2;
  options.streams = 2;
  for (const unsigned mode : kModes) {
    for (const unsigned at_creation : {0U, mode}) {
      const Session session =
          InMode(at_creation, [&] { return Must(Session::Create(Must(g.Build()), options)); });
      EXPECT_TRUE(SameBits(InMode(mode, [&] { return Must(session.Run(inputs)); }), expected));
      EXPECT_TRUE(SameBits(Must(session.Run(inputs)), expected));
      unsigned in_callback = 0;
      AsyncOptions async;
      async.on_done = [&](const auto& /*result*/) { in_callback = _mm_getcsr(); };
      const PendingRun run = InMode(mode, [&] { return session.RunAsync(inputs, async); });
      EXPECT_TRUE(SameBits(Must(run.Wait()), expected));
      EXPECT_EQ(in_callback & ~_MM_EXCEPT_MASK, _MM_MASK_MASK);
    }
  }
}

TEST(FloatModeTest, AModeThatAUsersKernelSetsEndsWithIt) {
  const auto launch = [](const KernelCall& call) {
    *static_cast<float*>(call.outputs[0]) = *static_cast<const float*>(call.inputs[0]);
    _mm_setcsr(_mm_getcsr() | kFlushToZero);
    return Status();
  };
  GraphBuilder g;
  g.Register({.name = "test.Flush",
              .infer = [](const auto& inputs, const auto& /*attributes*/) { return inputs; },
              .cpu = [&](const auto& /*inputs*/,
                         const auto& /*attributes*/) { return PreparedKernel{launch}; }});
  g.Output("y", g.Mul(g.Op("test.Flush", {g.Input("x", kFloat32, {1})}), g.Scalar(0x1p-40F)));
  const Session session = Must(Session::Create(Must(g.Build()), {.devices = "cpu"}));
  EXPECT_TRUE(SameBits(Must(session.Run({{"x", Floats({1}, {0x1p-100F})}})),
                       {{"y", Floats({1}, {0x1p-140F})}}));
}

}  // namespace
}  // namespace braid::test
