#include "kernels/cpu/simd/online_softmax.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/online_softmax.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace braid::cpu::simd::HWY_NAMESPACE {
namespace {

// A NaN may miss the peak, but reaches the sum.
void AdvanceSoftmax(float* scores, int64_t count, int64_t begin, int64_t end,
                    RunningSoftmax& running, float* mixed, int64_t width) {
  count = (count + kLanes - 1) / kLanes * kLanes;
  begin = std::clamp<int64_t>(begin, 0, count);
  end = std::clamp(end, begin, count);
  const auto hide = [&](int64_t from, int64_t to) HWY_ATTR {
    for (int64_t i = from - from % kLanes; from < to && i < to; i += kLanes) {
      const auto hidden = hn::AndNot(hn::FirstN(kFloats, std::max<int64_t>(from - i, 0)),
                                     hn::FirstN(kFloats, std::min(to - i, kLanes)));
      hn::StoreU(hn::IfThenElse(hidden, Splat(-kInfinity), hn::LoadU(kFloats, scores + i)), kFloats,
                 scores + i);
    }
  };
  hide(0, begin);
  hide(end, count);
  Vec peak = Splat(running.peak);
  Vec other = peak;
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
    peak = hn::Max(hn::LoadU(kFloats, scores + i), peak);
    other = hn::Max(hn::LoadU(kFloats, scores + i + kLanes), other);
  }
  if (i < count) peak = hn::Max(hn::LoadU(kFloats, scores + i), peak);
  peak = hn::MaxOfLanes(kFloats, hn::Max(peak, other));
  Vec sum = Splat(0);
  for (i = 0; i < count; i += kLanes) {
    const Vec weight = ExpOfNegative(hn::Sub(hn::LoadU(kFloats, scores + i), peak));
    hn::StoreU(weight, kFloats, scores + i);
    sum = hn::Add(sum, weight);
  }
  const Vec kept = ExpOfNegative(hn::Sub(Splat(running.peak), peak));
  running = {hn::GetLane(peak), running.sum * hn::GetLane(kept) + hn::ReduceSum(kFloats, sum)};
  for (i = 0; i < width; i += kLanes)
    StoreUpTo(hn::Mul(LoadUpTo(mixed + i, width - i), kept), mixed + i, width - i);
}

void BlendRows(const float* x, float factor, float* y, float kept, int64_t count) {
  for (int64_t i = 0, left = count; left > 0; i += kLanes, left -= kLanes) {
    const Vec part = hn::Mul(LoadUpTo(x + i, left), Splat(factor));
    StoreUpTo(kept == 0 ? part : hn::MulAdd(LoadUpTo(y + i, left), Splat(kept), part), y + i, left);
  }
}

const OnlineSoftmaxFunctions* ChooseOnlineSoftmax() {
  static constexpr OnlineSoftmaxFunctions kFunctions = {AdvanceSoftmax, BlendRows};
  return &kFunctions;
}

}  // namespace
}  // namespace braid::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace braid::cpu::simd {

HWY_EXPORT(ChooseOnlineSoftmax);

const OnlineSoftmaxFunctions& OnlineSoftmax() {
  return *HWY_DYNAMIC_DISPATCH(ChooseOnlineSoftmax)();
}

}  // namespace braid::cpu::simd
#endif
