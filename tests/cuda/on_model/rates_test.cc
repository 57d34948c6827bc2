// The cost model's rates, against the data sheets of two cards.

#include "engine/device/cuda/rates.h"

#include <gtest/gtest.h>

#include "engine/plan/cost_model.h"

namespace braid::cuda::test {
namespace {

engine::DeviceRates CardRates(int major, int multiprocessors, bool tf32 = false) {
  cudaDeviceProp card = {};
  card.major = major;
  card.multiProcessorCount = multiprocessors;
  card.memoryBusWidth = 5120;
  return RatesOf(card, tf32);
}

// What the cost model takes a long step to reach, as a share of `teraflops`.
double ShareOfPeak(const engine::DeviceRates& rates, int matmul_bits, double teraflops) {
  const engine::Task task = {.flops = 1e15, .matmul_bits = matmul_bits};
  return task.flops / engine::TaskCost(task, rates).Nanoseconds(rates, rates.lanes) /
         (1000 * teraflops);
}

TEST(RatesTest, FollowTheTypeAndTheCard) {
  const engine::DeviceRates h100 = CardRates(9, 132);
  const engine::DeviceRates a100 = CardRates(8, 108);
  for (const double share :
       {ShareOfPeak(h100, 16, 989), ShareOfPeak(h100, 32, 67), ShareOfPeak(h100, 64, 67),
        ShareOfPeak(CardRates(9, 132, true), 32, 495), ShareOfPeak(CardRates(9, 132, true), 0, 67),
        ShareOfPeak(a100, 16, 312), ShareOfPeak(a100, 32, 19.5),
        h100.lanes * h100.bytes_per_ns / 3350}) {
    EXPECT_NEAR(share, 0.8, 0.05);
  }
}

}  // namespace
}  // namespace braid::cuda::test
