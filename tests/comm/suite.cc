#include "tests/comm/suite.h"

#include <thread>

namespace braid::test {
namespace {

using engine::Communicator;

// A transport on host memory has no use for its context.
class NoContext final : public engine::Context {
 public:
  absl::Status Launch(const engine::Kernel&, const engine::LaunchArgs&) override { return No(); }
  absl::Status Record(engine::Event&) override { return No(); }
  absl::Status Wait(engine::Event&) override { return No(); }

 private:
  static absl::Status No() { return absl::InternalError("a host transport used its stream"); }
};

class OnHost final : public Rank {
 public:
  explicit OnHost(std::shared_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  Communicator& communicator() override { return *communicator_; }
  engine::Context& context() override { return context_; }
  engine::Memory Upload(std::span<const std::byte> bytes) override {
    const auto copy = std::make_shared<Bytes>(bytes.begin(), bytes.end());
    return {copy, copy->data()};
  }
  Bytes Download(const std::byte* memory, size_t size) override { return {memory, memory + size}; }
  absl::Status Drain() override { return absl::OkStatus(); }

 private:
  std::shared_ptr<Communicator> communicator_;
  NoContext context_;
};

}  // namespace

std::unique_ptr<Rank> HostRank(std::shared_ptr<Communicator> communicator) {
  return std::make_unique<OnHost>(std::move(communicator));
}

void OnEveryRank(const Group& group, const std::function<void(Rank&, engine::Share)>& work) {
  std::vector<std::jthread> threads;
  for (const std::unique_ptr<Rank>& rank : group) {
    threads.emplace_back([&] { work(*rank, rank->communicator().share()); });
  }
}

absl::Status Complete(Rank& rank, const engine::Collective& collective, const std::byte* in,
                      std::byte* out) {
  absl::Status status = rank.communicator().Launch(rank.context(), collective, in, out, "step");
  status.Update(rank.communicator().Await());
  status.Update(rank.Drain());
  return status;
}

}  // namespace braid::test
