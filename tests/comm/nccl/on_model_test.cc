// Faults that only the model can inject, and proof that it catches mistakes.

#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "comm/nccl/connect.h"
#include "comm/nccl/nccl_transport.h"
#include "engine/device/cuda/collective_gate.h"
#include "engine/device/cuda/cuda_device.h"
#include "tests/comm/nccl/gpus.h"
#include "tests/cuda/model/model.h"
#include "tests/cuda/model/nccl_faults.h"
#include "tests/support/helpers.h"

namespace braid::test {

namespace model = cuda::model;

std::vector<int> SizesToTry(int gpus) {
  std::vector<int> sizes(gpus);
  std::iota(sizes.begin(), sizes.end(), 1);
  return sizes;
}

void ExpectNothingAmiss() {
  for (const std::string& rule : model::TakeViolations()) ADD_FAILURE() << rule;
  EXPECT_EQ(model::LiveObjects(), 0);
  model::Reset(GTEST_FLAG_GET(random_seed));
}

namespace {

using engine::Collective;
using engine::Device;
using engine::Memory;
using engine::Share;
using engine::Timeout;
using testing::Contains;
using testing::HasSubstr;

// Only for waits that nothing else can end.
constexpr Timeout kBrief(0.1);
constexpr auto kTimedOut = static_cast<StatusCode>(absl::StatusCode::kDeadlineExceeded);

cudaStream_t StreamOf(engine::Context& context) { return cuda::CudaContext::Of(context).stream(); }

void ExpectBroken(const char* rule) {
  EXPECT_THAT(model::TakeViolations(), Contains(HasSubstr(rule)));
}

class NcclModelTest : public testing::Test {
 protected:
  void Create(Timeout timeout) {
    group_ = Connect({gpus_[0], gpus_[1]}, timeout);
    numbers_ = {Number(*group_[0], 1), Number(*group_[1], 2)};
  }

  // Links the two ranks, so that one thread can launch for both.
  void CreateLinked() {
    Create(kPatient);
    OnEveryRank(group_,
                [&](Rank& /*rank*/, Share share) { EXPECT_TRUE(Succeeds(Sum(share.rank))); });
  }

  absl::Status Sum(int rank) {
    return Complete(*group_[rank], kSumOfNumbers, numbers_[rank].get(), numbers_[rank].get());
  }

  absl::Status Launch(int rank, std::string_view label, const Collective& what = kSumOfNumbers) {
    std::byte* x = numbers_[rank].get();
    return end(rank).Launch(group_[rank]->context(), what, x, x, label);
  }

  engine::Communicator& end(int rank) { return group_[rank]->communicator(); }

  const Gpus gpus_ = OpenGpus(4);
  Group group_;
  std::vector<Memory> numbers_;
};

TEST_F(NcclModelTest, AnAsynchronousErrorEndsEveryRanksWait) {
  CreateLinked();
  for (int rank : {0, 1}) ASSERT_TRUE(Succeeds(Launch(rank, "done")));
  for (int rank : {0, 1}) ASSERT_TRUE(Succeeds(group_[rank]->Drain()));
  model::StallNccl(1);
  for (int rank : {0, 1}) ASSERT_TRUE(Succeeds(Launch(rank, "stuck")));
  ASSERT_TRUE(Succeeds(Launch(0, "later")));
  model::BreakNccl(1, ncclRemoteError);
  EXPECT_EQ(end(0).Await(), absl::UnavailableError("stuck: NCCL reports: a modelled error"));
  EXPECT_FALSE(end(1).Await().ok());
  for (int rank : {0, 1}) EXPECT_TRUE(Succeeds(group_[rank]->Drain()));
}

TEST_F(NcclModelTest, AStallTimesOutWhileTheRanksAreHeldInCudaCalls) {
  Create(kBrief);
  model::StallNccl(1);
  OnEveryRank(group_, [&](Rank& rank, Share share) {
    absl::Status status = Launch(share.rank, "stuck");
    EXPECT_TRUE(Succeeds(rank.Drain()));
    status.Update(rank.communicator().Await());
    EXPECT_TRUE(Fails(status, kTimedOut, "waited 0.1 s"));
  });
}

TEST_F(NcclModelTest, TheTimeBeforeACollectiveCanStartDoesNotCount) {
  CreateLinked();
  const Group hasty = Connect({gpus_[0]}, kBrief);
  const Group clock = Connect({gpus_[2], gpus_[3]}, 4 * kBrief);
  const Memory unused = Number(*clock[0], 0);
  // The stream is held by the first group while another times out.
  ASSERT_TRUE(Succeeds(Launch(0, "gate")));
  std::byte* x = numbers_[0].get();
  ASSERT_TRUE(
      Succeeds(hasty[0]->communicator().Launch(group_[0]->context(), kSumOfNumbers, x, x, "")));
  EXPECT_TRUE(Fails(Complete(*clock[0], kSumOfNumbers, unused.get(), unused.get()), kTimedOut, ""));
  EXPECT_TRUE(Succeeds(Sum(1)));
  EXPECT_TRUE(Succeeds(hasty[0]->communicator().Await()));
  EXPECT_TRUE(Succeeds(end(0).Await()));
}

TEST_F(NcclModelTest, LostDevicesEndAWait) {
  CreateLinked();
  ASSERT_TRUE(Succeeds(Launch(0, "stuck")));
  model::LoseDevices();
  EXPECT_TRUE(Fails(end(0).Await(), StatusCode::kUnavailable, "stuck: the GPU is lost"));
}

TEST_F(NcclModelTest, AnyFailedCallFailsBothRanks) {
  for (const char* call : {"ncclGroupStart", "ncclAllReduce", "ncclGroupEnd", "cudaEventRecord"}) {
    SCOPED_TRACE(call);
    CreateLinked();
    model::FailNext(call, ncclSystemError);
    const absl::Status status = Sum(0);
    EXPECT_THAT(status.message(), HasSubstr(call));
    EXPECT_EQ(Sum(1), status);
  }
}

TEST_F(NcclModelTest, AWarmRunMakesNoEvent) {
  CreateLinked();
  const int64_t before = model::Calls("cudaEventCreateWithFlags");
  OnEveryRank(group_, [&](Rank& /*rank*/, Share share) { EXPECT_TRUE(Succeeds(Sum(share.rank))); });
  EXPECT_EQ(model::Calls("cudaEventCreateWithFlags"), before);
  EXPECT_EQ(ValueOf(*group_[1], numbers_[1]), 6);
  group_.clear();
  EXPECT_EQ(model::Calls("ncclCommDestroy"), 2);
}

TEST_F(NcclModelTest, AFailureToStartReachesEveryRank) {
  Device* const both[] = {gpus_[0].get(), gpus_[1].get()};
  for (const char* call :
       {"ncclGetUniqueId", "ncclCommInitRankConfig", "ncclGroupEnd", "ncclCommGetAsyncError"}) {
    model::FailNext(call, ncclSystemError);
    EXPECT_TRUE(Fails(nccl::ConnectGpus(both, nullptr, kPatient), StatusCode::kUnavailable, call));
    model::FailNext(call, ncclSystemError);
    InWorld(2, [&](engine::World& world) {
      EXPECT_TRUE(Fails(nccl::ConnectGpus({both + world.share().rank, 1}, &world, kPatient),
                        StatusCode::kUnavailable, call));
    });
  }
}

TEST_F(NcclModelTest, AStartThatNeverEndsTimesOut) {
  nccl::NcclApi api = Must(nccl::InstalledNccl());
  api.async_error = [](ncclComm_t /*comm*/, ncclResult_t* state) {
    return *state = ncclInProgress, ncclSuccess;
  };
  Device* const both[] = {gpus_[0].get(), gpus_[1].get()};
  EXPECT_TRUE(Fails(nccl::ConnectWith(api, both, nullptr, kPatient, kBrief),
                    StatusCode::kUnavailable, "timed out while starting"));
}

TEST_F(NcclModelTest, AProcessThatStopsHoldsUpNeitherAWaitNorTheEnd) {
  InWorld(2, [&](engine::World& world) {
    const int me = world.share().rank;
    Device* const mine[] = {gpus_[me].get()};
    for (const bool waits : {true, false}) {
      auto rank = GpuRank(gpus_[me], std::move(Must(nccl::ConnectGpus(mine, &world, kBrief))[0]));
      const Memory x = Number(*rank, 0);
      if (me == 0 && waits) {
        EXPECT_TRUE(Fails(Complete(*rank, kSumOfNumbers, x.get(), x.get()), kTimedOut, "rank 0"));
      }
      if (me == 0) rank.reset();
      std::vector<std::string> all;
      EXPECT_TRUE(Succeeds(world.Exchange("", all)));
    }
  });
}

TEST_F(NcclModelTest, DuringARunAFreeIsPutOffAndItsOwnAllocationIsRefused) {
  Create(kBrief);
  Memory memory = Number(*group_[0], 0);
  ASSERT_TRUE(Succeeds(end(0).BeginRun([] { return absl::OkStatus(); })));
  const int64_t frees = model::Calls("cudaFree");
  memory = nullptr;
  EXPECT_EQ(model::Calls("cudaFree"), frees);
  EXPECT_TRUE(Fails(gpus_[3]->Allocate(4, engine::MemoryUse::kArena), kTimedOut,
                    "must not allocate GPU memory"));
  end(0).EndRun();
  EXPECT_EQ(model::Calls("cudaFree"), frees + 1);
}

TEST_F(NcclModelTest, AProcessKeepsNoTurnThatAnotherCannotGet) {
  const int first[] = {0};
  const int second[] = {1};
  InWorld(2, [&](engine::World& world) {
    const int me = world.share().rank;
    Device* const mine[] = {gpus_[me].get()};
    const engine::Communicators ends = Must(nccl::ConnectGpus(mine, &world, kPatient));
    std::vector<std::string> all;
    if (me == 1) {
      EXPECT_TRUE(cuda::TryBeginTurn(second, kPatient, kPatient));
    }
    EXPECT_TRUE(Succeeds(world.Exchange("", all)));
    int tries = 0;
    const auto wanted = [&] {
      return me == 0 || ++tries < 3 ? absl::OkStatus() : absl::CancelledError("given up");
    };
    EXPECT_EQ(ends[0]->BeginRun(wanted), absl::CancelledError("rank 1: given up"));
    if (me == 0) {
      EXPECT_TRUE(cuda::TryBeginTurn(first, kPatient, kPatient));
    }
    EXPECT_TRUE(Succeeds(world.Exchange("", all)));
    cuda::EndTurn(me == 0 ? first : second);
  });
}

// The rest make mistakes on purpose.

TEST_F(NcclModelTest, ShowsAMissingWaitBeforeACollective) {
  CreateLinked();
  const auto producer = Must(gpus_[0]->CreateContext(engine::Role::kCompute));
  const auto produced = Must(gpus_[0]->CreateEvent(false));
  const auto wrong_sums = [&](bool wait) {
    int wrong = 0;
    for (int round = 0; round < 40; ++round) {
      numbers_ = {Number(*group_[0], 100), Number(*group_[1], 7)};
      EXPECT_EQ(cudaMemsetAsync(numbers_[0].get(), 0, 4, StreamOf(*producer)), cudaSuccess);
      absl::Status status = producer->Record(*produced);
      if (wait) status.Update(group_[0]->context().Wait(*produced));
      for (int rank : {0, 1}) status.Update(Launch(rank, "sum"));
      for (int rank : {0, 1}) status.Update(end(rank).Await());
      EXPECT_TRUE(Succeeds(status));
      wrong += ValueOf(*group_[1], numbers_[1]) == 7 ? 0 : 1;
    }
    return wrong;
  };
  EXPECT_EQ(wrong_sums(true), 0);
  EXPECT_GT(wrong_sums(false), 0);
}

TEST_F(NcclModelTest, RanksInDifferentOrdersNeverFinish) {
  CreateLinked();
  const Collective broadcast = {Collective::kBroadcast, kInt32, 1};
  for (int step = 0; step < 2; ++step) {
    for (int rank : {0, 1}) {
      ASSERT_TRUE(Succeeds(
          Launch(rank, step == 0 ? "first" : "second", step == rank ? kSumOfNumbers : broadcast)));
    }
  }
  // Polling runs all that can run.
  const auto after = Must(gpus_[0]->CreateEvent(false));
  ASSERT_TRUE(Succeeds(group_[0]->context().Record(*after)));
  for (int poll = 0; poll < 2; ++poll) {
    EXPECT_EQ(cudaEventQuery(cuda::CudaEvent::Of(*after)), cudaErrorNotReady);
  }
  ExpectBroken("ranks differ in a collective's order");
  end(1).Abort(absl::CancelledError("given up"));
  EXPECT_EQ(end(0).Await(), absl::CancelledError("first: given up"));
}

TEST_F(NcclModelTest, CatchesBadBuffers) {
  int32_t on_host = 0;
  const Collective gather = {Collective::kAllGather, kInt16, 2, {}, 0, {1, 1}};
  const auto expect_refusal = [&](const Collective& what, std::byte* in, const char* rule) {
    EXPECT_FALSE(Complete(*group_[0], what, in, numbers_[0].get()).ok());
    ExpectBroken(rule);
  };
  Create(kPatient);
  expect_refusal(kSumOfNumbers, reinterpret_cast<std::byte*>(&on_host), "cannot reach");
  Create(kPatient);
  expect_refusal(kSumOfNumbers, numbers_[1].get(), "cannot reach");
  Create(kPatient);
  expect_refusal({Collective::kAllReduce, kInt32, 2}, numbers_[0].get(), "cannot reach");
  Create(kPatient);
  expect_refusal(gather, numbers_[0].get() + 2, "not in place");
}

// NCCL's own calls, on GPU 0.
class NcclRulesTest : public NcclModelTest {
 protected:
  void SetUp() override {
    config_.blocking = 0;
    ASSERT_EQ(api_.unique_id(&id_), ncclSuccess);
  }

  void TearDown() override {
    for (ncclComm_t comm : comms_) {
      if (comm != nullptr) api_.abort(comm);
    }
  }

  ncclResult_t Init(int rank, int ranks) {
    return api_.init(&comms_[rank], ranks, id_, rank, &config_);
  }

  absl::Status Settle() {
    absl::StatusOr<bool> ready = false;
    while (ready.ok() && !*ready) ready = api_.IsReady(comms_[0]);
    return ready.status();
  }

  ncclResult_t Reduce(engine::Context& context) {
    return api_.all_reduce(x_.get(), x_.get(), 1, ncclInt32, ncclSum, comms_[0], StreamOf(context));
  }

  const nccl::NcclApi api_ = Must(nccl::InstalledNccl());
  const Memory x_ = Must(gpus_[0]->Allocate(4, engine::MemoryUse::kArena));
  const std::unique_ptr<engine::Context> context_ =
      Must(gpus_[0]->CreateContext(engine::Role::kCommunication));
  ncclConfig_t config_ = NCCL_CONFIG_INITIALIZER;
  ncclUniqueId id_ = {};
  ncclComm_t comms_[2] = {};
};

TEST_F(NcclRulesTest, CatchesAnUngroupedStart) {
  ASSERT_EQ(Init(0, 2), ncclInProgress);
  EXPECT_EQ(Init(1, 2), ncclInvalidArgument);
  ExpectBroken("outside a group");
}

TEST_F(NcclRulesTest, CatchesASharedGpu) {
  api_.group_start();
  for (int rank : {0, 1}) Init(rank, 2);
  ASSERT_EQ(api_.group_end(), ncclInProgress);
  EXPECT_FALSE(Settle().ok());
  ExpectBroken("share a GPU");
}

TEST_F(NcclRulesTest, CatchesACallInProgressAndTheWrongDevice) {
  ASSERT_EQ(Init(0, 1), ncclInProgress);
  EXPECT_EQ(Reduce(*context_), ncclInvalidArgument);
  ExpectBroken("in progress");
  ASSERT_TRUE(Succeeds(Settle()));
  EXPECT_EQ(Reduce(*Must(gpus_[1]->CreateContext(engine::Role::kCommunication))),
            ncclInvalidArgument);
  ExpectBroken("not its stream's");

  ASSERT_EQ(Reduce(*context_), ncclInProgress);
  EXPECT_EQ(model::Queued(), 0);
  ASSERT_TRUE(Succeeds(Settle()));
  EXPECT_GT(model::Queued(), 0);
}

TEST_F(NcclRulesTest, CatchesAnAbortDuringAnotherThreadsCall) {
  ASSERT_EQ(Init(0, 1), ncclInProgress);
  ASSERT_TRUE(Succeeds(Settle()));
  api_.group_start();
  EXPECT_EQ(Reduce(*context_), ncclSuccess);
  std::thread([&] { EXPECT_EQ(api_.abort(comms_[0]), ncclInvalidArgument); }).join();
  EXPECT_EQ(api_.group_end(), ncclInProgress);
  ExpectBroken("two threads");
}

}  // namespace
}  // namespace braid::test
