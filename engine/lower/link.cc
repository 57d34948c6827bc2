#include "engine/lower/link.h"

#include <algorithm>
#include <utility>

namespace braid::engine {

class Link::CollectiveKernel final : public Kernel {
 public:
  CollectiveKernel(Link& link, Device* staged_for, Collective collective, std::string label)
      : link_(link),
        staged_for_(staged_for),
        collective_(std::move(collective)),
        label_(std::move(label)) {}

  absl::Status Launch(Context& context, const LaunchArgs& args) const override {
    if (staged_for_ != nullptr) {
      Context* const waiting = &context;
      BRAID_RETURN_IF_ERROR(staged_for_->Synchronize({&waiting, 1}));
    }
    absl::Status status =
        link_.communicator_->Launch(context, collective_, args.input(0), args.output(0), label_);
    if (!status.ok()) link_.Fail(Annotate(label_, status));
    return status;
  }

 private:
  Link& link_;
  Device* const staged_for_;
  const Collective collective_;
  const std::string label_;
};

absl::StatusOr<Collective> Link::Settle(KernelRequest& request) const {
  const Node& node = request.node();
  const TensorDesc result = request.output(0);
  Collective collective{CollectiveNamed(node.op).value(), result.dtype, result.size()};
  collective.shape.assign(result.shape.begin(), result.shape.end());
  if (node.Has("reduction")) {
    collective.reduction = ReductionNamed(node.String("reduction")).value();
  }
  // Ranks must agree on the layout, whatever their kernels prefer. With the axis outermost, each
  // rank's part is one block.
  Shape order = RowMajorOrder(result.rank());
  const int64_t axis = node.Has("axis") ? node.Int("axis") : 0;
  if (axis > 0) std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  BRAID_RETURN_IF_ERROR(request.RequireInputOrder(0, order));
  request.SetOutputOrder(0, order);
  switch (collective.kind) {
    case Collective::kAllReduce:
      request.AllowInPlace(0);
      break;
    case Collective::kAllGather:
      collective.counts.assign(share_.ranks, result.size() / share_.ranks);
      if (node.Has("extents")) {
        collective.counts = node.Ints("extents");
        for (int64_t& count : collective.counts) count *= result.size() / result.shape[axis];
      }
      if (std::ssize(collective.counts) != share_.ranks ||
          collective.counts[share_.rank] != request.input(0).size()) {
        return absl::InternalError("the ranks' extents do not suit the input");
      }
      break;
    case Collective::kAllToAll:
      collective.count /= share_.ranks;
      break;
    case Collective::kBroadcast:
      collective.peer = static_cast<int>(node.Int("root"));
      collective.peer == share_.rank ? request.AllowInPlace(0) : request.IgnoreInput(0);
      break;
    case Collective::kSend:
      collective.peer = static_cast<int>(node.Int("to"));
      request.DropOutput(0);
      break;
    case Collective::kRecv:
      collective.peer = static_cast<int>(node.Int("from"));
      request.IgnoreInput(0);
      break;
    case Collective::kReduceScatter:
      break;
  }
  return collective;
}

std::unique_ptr<Kernel> Link::MakeKernel(Device& device, Collective collective, std::string label) {
  return std::make_unique<CollectiveKernel>(*this, IsStaged(device) ? &device : nullptr,
                                            std::move(collective), std::move(label));
}

void Link::Await(const absl::Status& enqueued) {
  if (!enqueued.ok()) {
    const absl::Status why = Annotate(absl::StrCat("rank ", share_.rank, " failed"), enqueued);
    Fail(why);
    communicator_->Abort(why);
  }
  if (const absl::Status status = communicator_->Await(); !status.ok()) Fail(status);
}

absl::Status Link::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

void Link::Fail(const absl::Status& why) {
  const std::scoped_lock lock(mutex_);
  status_.Update(why);
}

}  // namespace braid::engine
