#include "engine/device/cuda/rates.h"

#include <algorithm>

namespace braid::cuda {
namespace {

// Round peak figures of a typical card. FLOPs a nanosecond are for one multiprocessor.
struct ArchitecturePeaks {
  int capability;
  double float32;
  double tf32;
  double float16;
  double float64;
  double bytes_per_ns;  // For each bit of the memory bus.
};

constexpr ArchitecturePeaks kPeaks[] = {
    {75, 200, 200, 1600, 6, 1.25},      // T4
    {80, 180, 1440, 2890, 180, 0.35},   // A100
    {86, 430, 860, 1730, 7, 1.6},       // A10
    {89, 640, 1290, 2550, 10, 2.2},     // L40S
    {90, 500, 3750, 7500, 500, 0.65},   // H100
    {100, 500, 7400, 15200, 250, 1.0},  // B200
    {120, 640, 1330, 2660, 10, 3.5},    // RTX PRO 6000
};

// What a good kernel reaches.
constexpr double kShareOfPeak = 0.8;

}  // namespace

engine::DeviceRates RatesOf(const cudaDeviceProp& properties, bool tf32) {
  constexpr int kShares = 8;
  ArchitecturePeaks peaks = kPeaks[0];
  for (const ArchitecturePeaks& each : kPeaks) {
    if (each.capability <= 10 * properties.major + properties.minor) peaks = each;
  }
  const double multiprocessors = kShareOfPeak * properties.multiProcessorCount / kShares;
  const double bus_bits = kShareOfPeak * std::max(properties.memoryBusWidth, 1) / kShares;
  return {.lanes = kShares,
          .flops_per_ns = multiprocessors * peaks.float32,
          .bytes_per_ns = bus_bits * peaks.bytes_per_ns,
          .grain_ns = 2000,
          .launch_ns = 3000,
          .fork_ns = 0,
          .wait_ns = 2000,
          .max_auto_streams = 4,
          .matmul16_flops_per_ns = multiprocessors * peaks.float16,
          .matmul32_flops_per_ns = multiprocessors * (tf32 ? peaks.tf32 : peaks.float32),
          .matmul64_flops_per_ns = multiprocessors * peaks.float64};
}

}  // namespace braid::cuda
