#include "tests/comm/nccl/gpus.h"

#include <algorithm>
#include <barrier>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "comm/nccl/api.h"
#include "comm/nccl/nccl_transport.h"
#include "engine/device/cuda/cuda_device.h"
#include "kernels/cuda/backend.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Device;

class OnGpu final : public Rank {
 public:
  OnGpu(std::shared_ptr<Device> gpu, std::unique_ptr<engine::Communicator> communicator)
      : gpu_(std::move(gpu)),
        context_(Must(gpu_->CreateContext(engine::Role::kCommunication))),
        communicator_(std::move(communicator)) {}

  engine::Communicator& communicator() override { return *communicator_; }
  engine::Context& context() override { return *context_; }

  engine::Memory Upload(std::span<const std::byte> bytes) override {
    engine::Memory memory = Must(gpu_->Allocate(std::ssize(bytes), engine::MemoryUse::kArena));
    EXPECT_TRUE(Succeeds(gpu_->Write(memory.get(), bytes)));
    return memory;
  }

  Bytes Download(const std::byte* memory, size_t size) override {
    Bytes bytes(size);
    const cuda::DeviceScope scope(gpu_->place().index);
    EXPECT_EQ(cudaMemcpyAsync(bytes.data(), memory, size, cudaMemcpyDefault,
                              cuda::CudaContext::Of(*context_).stream()),
              cudaSuccess);
    EXPECT_TRUE(Succeeds(Drain()));
    return bytes;
  }

  absl::Status Drain() override {
    engine::Context* const contexts[] = {context_.get()};
    return gpu_->Synchronize(contexts);
  }

 private:
  std::shared_ptr<Device> gpu_;
  std::unique_ptr<engine::Context> context_;
  std::unique_ptr<engine::Communicator> communicator_;
};

struct Table {
  std::barrier<> barrier;
  std::vector<std::string> messages;
};

class ThreadWorld final : public engine::World {
 public:
  ThreadWorld(Table& table, engine::Share share) : table_(table), share_(share) {}

  engine::Share share() const override { return share_; }
  engine::Share local_share() const override { return share_; }

  absl::Status Exchange(std::string_view mine, std::vector<std::string>& all) override {
    table_.messages[share_.rank] = mine;
    table_.barrier.arrive_and_wait();
    all = table_.messages;
    table_.barrier.arrive_and_wait();
    return absl::OkStatus();
  }

  engine::Communicator& communicator() override {
    throw std::logic_error("NCCL has no use for collectives on the host");
  }

 private:
  Table& table_;
  engine::Share share_;
};

void Skip(std::string_view why) { GTEST_SKIP() << why; }

}  // namespace

int CountGpus() {
  const auto gpus = cuda::CudaBackend().list();
  return gpus.ok() ? static_cast<int>(gpus->size()) : 0;
}

Gpus OpenGpus(int count) {
  const auto listed = cuda::CudaBackend().list();
  if (!listed.ok()) return Skip(absl::StrCat("needs a GPU: ", listed.status().message())), Gpus();
  if (std::ssize(*listed) < count) return Skip(absl::StrCat("needs ", count, " GPUs")), Gpus();
  if (const auto api = nccl::InstalledNccl(); !api.ok())
    return Skip(api.status().message()), Gpus();

  const std::shared_ptr<void> check(nullptr, [](void* /*nothing*/) { ExpectNothingAmiss(); });
  Gpus gpus;
  for (int index = 0; index < count; ++index) {
    gpus.emplace_back(Must(cuda::CudaBackend().open(index, {})).release(),
                      [check](Device* gpu) { delete gpu; });
  }
  return gpus;
}

std::unique_ptr<Rank> GpuRank(std::shared_ptr<Device> gpu,
                              std::unique_ptr<engine::Communicator> communicator) {
  return std::make_unique<OnGpu>(std::move(gpu), std::move(communicator));
}

Group Connect(const Gpus& gpus, engine::Timeout timeout) {
  if (gpus.empty()) return {};
  std::vector<Device*> pointers;
  for (const auto& gpu : gpus) pointers.push_back(gpu.get());
  engine::Communicators ends = Must(nccl::ConnectGpus(pointers, nullptr, timeout));
  Group group;
  for (size_t i = 0; i < gpus.size(); ++i) group.push_back(GpuRank(gpus[i], std::move(ends[i])));
  return group;
}

void InWorld(int ranks, const std::function<void(engine::World&)>& work) {
  Table table = {std::barrier<>(ranks), std::vector<std::string>(ranks)};
  std::vector<std::jthread> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      ThreadWorld world(table, {rank, ranks});
      work(world);
    });
  }
}

engine::Memory Number(Rank& rank, int32_t value) {
  return rank.Upload(std::as_bytes(std::span(&value, 1)));
}

int32_t ValueOf(Rank& rank, const engine::Memory& number) {
  int32_t value = 0;
  std::memcpy(&value, rank.Download(number.get(), sizeof(value)).data(), sizeof(value));
  return value;
}

Transport TransportUnderTest() {
  // The suite's sums are exact for up to eight. With no GPU its tests must exist, to be skipped.
  return {.sizes = SizesToTry(std::clamp(CountGpus(), 1, 8)),
          .create = [](int ranks,
                       engine::Timeout timeout) { return Connect(OpenGpus(ranks), timeout); },
          .scales_terms = true,
          .detects_mismatches = false};
}

}  // namespace braid::test
