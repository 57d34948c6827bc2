// Sessions on modelled GPUs that fail, and what their plans allow to overlap.

#include <gmock/gmock.h>
#include <nccl.h>

#include <map>
#include <thread>

#include "engine/device/cuda/collective_gate.h"
#include "engine/plan/plan_json.h"
#include "tests/comm/nccl/gpus.h"
#include "tests/comm/nccl/sessions.h"
#include "tests/cuda/model/model.h"
#include "tests/cuda/model/nccl_faults.h"

namespace braid::test {
namespace {

namespace model = cuda::model;

class NcclSessionFaultTest : public testing::Test {
 protected:
  static Session Open(const SessionOptions& options) {
    GraphBuilder g;
    g.Output("y", g.AllReduce(g.Relu(g.Input("x", kFloat32, {2}))));
    return Must(Session::Create(Must(g.Build()), options));
  }

  void ExpectToEnd(const Session& session, const char* text) const {
    EXPECT_THAT(std::string(session.Run(inputs_).status().message()), testing::HasSubstr(text));
    EXPECT_TRUE(Fails(session.Run(inputs_), StatusCode::kUnavailable, text));
  }

  const Gpus gpus_ = OpenGpus(1);
  const TensorMap inputs_ = {{"x", Floats({2}, {1, 2})}};
};

TEST_F(NcclSessionFaultTest, AStepThatFailsOnOneRankFreesTheOthers) {
  for (const char* call : {"cudaLaunchKernel", "ncclAllReduce"}) {
    for (const bool warm : {false, true}) {
      const Session session = Open(OnGpus(3));
      if (warm) {
        ASSERT_TRUE(Succeeds(session.Run(inputs_)));
      }
      model::FailNext(call, 1);
      ExpectToEnd(session, call);
    }
  }
}

TEST_F(NcclSessionFaultTest, AStalledRankTimesOutInTheCollective) {
  SessionOptions options = OnGpus(2);
  options.timeout = std::chrono::milliseconds(200);
  const Session session = Open(options);
  model::StallNccl(1);
  ExpectToEnd(session, "AllReduce");
}

TEST_F(NcclSessionFaultTest, ALostRankOrDeviceEndsTheSession) {
  const Session broken = Open(OnGpus(4));
  ASSERT_TRUE(Succeeds(broken.Run(inputs_)));
  model::BreakNccl(2, ncclRemoteError);
  ExpectToEnd(broken, "NCCL reports");

  const Session lost = Open(OnGpus(2));
  ASSERT_TRUE(Succeeds(lost.Run(inputs_)));
  model::LoseDevices();
  ExpectToEnd(lost, "the GPU is lost");
}

TEST_F(NcclSessionFaultTest, WithoutNcclRanksGoThroughTheHostIfTheyMay) {
  SessionOptions options = OnGpus(2);
  model::FailNext("ncclGetUniqueId", ncclSystemError);
  EXPECT_THROW(Open(options), std::runtime_error);
  options.fallback = true;
  std::vector<std::string> warnings;
  options.fuse = false;
  options.log = [&](LogLevel level, std::string_view text) {
    if (level == LogLevel::kWarning) warnings.emplace_back(text);
  };
  model::FailNext("ncclGetUniqueId", ncclSystemError);
  EXPECT_THAT(ToVector(Must(Open(options).Run(inputs_))["y"]), testing::ElementsAre(2, 4));
  EXPECT_EQ(model::Calls("ncclAllReduce"), 0);
  EXPECT_THAT(warnings,
              testing::ElementsAre(testing::AllOf(testing::HasSubstr("through host memory"),
                                                  testing::HasSubstr("ncclGetUniqueId"))));
}

TEST_F(NcclSessionFaultTest, NoAllocationOrFreeMeetsACollective) {
  const Session session = Open(OnGpus(3));
  const std::jthread allocator([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (auto use : {engine::MemoryUse::kArena, engine::MemoryUse::kShared}) {
        EXPECT_TRUE(Succeeds(gpus_[0]->Allocate(100, use).status()));
      }
      std::this_thread::yield();
    }
  });
  for (int run = 0; run < 50; ++run) {
    EXPECT_THAT(ToVector(Must(session.Run(inputs_))["y"]), testing::ElementsAre(3, 6));
  }
  EXPECT_EQ(model::Calls("wait behind a collective"), 0);
}

TEST_F(NcclSessionFaultTest, ARunThatWaitsForItsTurnKeepsItsDeadline) {
  const Session session = Open(OnGpus(2));
  ASSERT_TRUE(Succeeds(session.Run(inputs_)));
  const int second[] = {1};
  ASSERT_TRUE(cuda::TryBeginTurn(second, kPatient, kPatient));
  const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
  EXPECT_EQ(session.Run(inputs_, {.deadline = soon}).status().code(),
            StatusCode::kDeadlineExceeded);
  cuda::EndTurn(second);
  // A turn on another GPU holds up no warm run.
  const int third[] = {2};
  ASSERT_TRUE(cuda::TryBeginTurn(third, kPatient, kPatient));
  EXPECT_TRUE(Succeeds(session.Run(inputs_)));
  cuda::EndTurn(third);
}

// [b][a] is whether step a happens before step b, through stream order and waits.
std::vector<std::vector<bool>> HappensBefore(const engine::Plan& plan) {
  std::vector before(plan.steps.size(), std::vector<bool>(plan.steps.size()));
  std::map<int, int> last_on_stream;
  for (int b = 0; b < std::ssize(plan.steps); ++b) {
    std::vector<int> direct = plan.steps[b].waits;
    const int stream = plan.steps[b].stream;
    if (last_on_stream.contains(stream)) direct.push_back(last_on_stream[stream]);
    last_on_stream[stream] = b;
    for (const int a : direct) {
      before[b][a] = true;
      for (int earlier = 0; earlier < a; ++earlier) {
        if (before[a][earlier]) before[b][earlier] = true;
      }
    }
  }
  return before;
}

TEST(NcclPlanTest, AChunksCollectiveIsUnorderedWithTheNextChunksProduct) {
  const Gpus gpus = OpenGpus(1);
  const Session session = Must(Session::Create(Mlp(256, 1024), OnGpus(2, Parallel::kTensor)));
  const Plan described = Must(session.PlanForShapes({{"x", {1024, 256}}}));
  const engine::Plan plan = Must(engine::PlanFromJson(described.ToJson()));
  const std::vector<std::vector<bool>> before = HappensBefore(plan);
  for (int rank = 0; rank < 2; ++rank) {
    std::vector<int> collectives;
    std::vector<int> products;
    for (int step = 0; step < std::ssize(plan.steps); ++step) {
      const engine::Plan::Stream& stream = plan.streams[plan.steps[step].stream];
      if (stream.rank != rank) continue;
      if (plan.steps[step].op.ends_with("MatMul")) products.push_back(step);
      if (plan.steps[step].op != "AllReduce") continue;
      EXPECT_EQ(stream.role, engine::Role::kCommunication);
      collectives.push_back(step);
    }
    ASSERT_GT(collectives.size(), 1U) << described.ToText();
    for (size_t chunk = 0; chunk + 1 < collectives.size(); ++chunk) {
      const int sum = collectives[chunk];
      const auto overlaps = [&](int product) {
        return before[collectives[chunk + 1]][product] && !before[sum][product] &&
               !before[product][sum];
      };
      EXPECT_TRUE(std::ranges::any_of(products, overlaps)) << "chunk " << chunk << "\n"
                                                           << described.ToText();
    }
  }
}

}  // namespace
}  // namespace braid::test
