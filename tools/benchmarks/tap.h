#ifndef BRAID_TOOLS_BENCHMARKS_TAP_H_
#define BRAID_TOOLS_BENCHMARKS_TAP_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/device/communicator.h"
#include "tools/benchmarks/measure.h"

namespace braid::benchmarks {

// Stands between a session and its world. While it is muted, collectives of more than a few
// elements are noted and not run.
class Tap final : public engine::World, engine::Communicator {
 public:
  explicit Tap(std::unique_ptr<engine::World> world) : world_(std::move(world)) {}

  engine::Share share() const override { return world_->share(); }
  engine::Share local_share() const override { return world_->local_share(); }
  absl::Status Exchange(std::string_view mine, std::vector<std::string>& all) override {
    return world_->Exchange(mine, all);
  }
  engine::Communicator& communicator() override { return *this; }
  bool on_host() const override { return true; }
  void Abort(const absl::Status& why) override { world_->communicator().Abort(why); }

  absl::Status Launch(engine::Context& context, const engine::Collective& collective,
                      const std::byte* in, std::byte* out, std::string_view label) override {
    if (!muted_ || collective.count <= kFewElements) {
      return world_->communicator().Launch(context, collective, in, out, label);
    }
    context_ = &context;
    noted_.push_back(collective);
    return absl::OkStatus();
  }

  void WhileMuted(const std::function<void()>& run) {
    noted_.clear();
    muted_ = true;
    run();
    muted_ = false;
  }

  // Runs what was noted, back to back.
  void Replay() {
    for (const engine::Collective& collective : noted_) {
      const size_t bytes = collective.count * DTypeSize(collective.dtype) * share().ranks;
      in_.resize(std::max(in_.size(), bytes));
      out_.resize(in_.size());
      Check(Launch(*context_, collective, in_.data(), out_.data(), "replay"));
    }
  }

  size_t collectives() const { return noted_.size(); }
  double link_bytes() const {
    double bytes = 0;
    for (const engine::Collective& collective : noted_)
      bytes += engine::BusBytes(collective, share().ranks);
    return bytes;
  }

 private:
  static constexpr int64_t kFewElements = 8;

  const std::unique_ptr<engine::World> world_;
  bool muted_ = false;
  engine::Context* context_ = nullptr;
  std::vector<engine::Collective> noted_;
  std::vector<std::byte> in_;
  std::vector<std::byte> out_;
};

// The linked transports. Joining their world sets `tap`.
inline engine::Transports Tapped(Tap*& tap) {
  engine::Transports transports = engine::LinkedTransports();
  transports.join = [&tap, join = transports.join](const void* comm, engine::Timeout timeout) {
    std::unique_ptr<engine::World> world = Must(join(comm, timeout));
    if (world == nullptr || world->share().ranks < 2) {
      Check(engine::Invalid("start two or more of these with mpiexec"));
    }
    world = std::make_unique<Tap>(std::move(world));
    tap = static_cast<Tap*>(world.get());
    return world;
  };
  return transports;
}

}  // namespace braid::benchmarks

#endif  // BRAID_TOOLS_BENCHMARKS_TAP_H_
