// How a generator shares its steps and its KV cache among conversations.

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "engine/api/access.h"
#include "engine/core/host_tensor.h"
#include "engine/execute/enqueuer.h"
#include "engine/generation/batcher.h"
#include "tests/generation/traffic.h"
#include "tests/support/helpers.h"
#include "tests/support/hostile_device.h"

namespace braid::test {
namespace {

Generator OnCpu(const LanguageModel& model, GeneratorOptions options = {}) {
  options.session.devices = "cpu";
  options.logits = true;
  return Must(Generator::Create(model.Build(), options));
}

TEST(BatchingTest, ConversationsKeepTheirLogitsAmongOthersInASmallCache) {
  for (const int threads : {1, 3}) {
    const LanguageModel model{.style = LanguageModel::kGroupQuery};
    const Generator generator = OnCpu(
        model, {.session = {.threads = threads}, .kv_cache_tokens = 640, .max_step_tokens = 48});
    MingleConversations(generator, model, 400, 150, threads);
    EXPECT_GT(generator.stats().preemptions, 0);
    EXPECT_LE(generator.stats().plans_built, 40);
  }
}

TEST(BatchingTest, APrefixAndAnEarlierTurnAreNotComputedAgain) {
  const LanguageModel model;
  const Generator generator = OnCpu(model);
  std::vector<int64_t> prompt = RandomPrompt(140, 1);
  std::vector<Transcript> turns(3);
  turns[0].Submit(generator, {.prompt = prompt, .max_tokens = 10});
  prompt[130] = (prompt[130] + 1) % 30;
  turns[1].Submit(generator, {.prompt = prompt, .max_tokens = 10});
  EXPECT_EQ(Must(turns[0].pending[0].Wait()).cached_tokens, 0);
  EXPECT_EQ(Must(turns[1].pending[0].Wait()).cached_tokens, 128);
  const int64_t before = generator.stats().computed_tokens;
  prompt = turns[0].tokens;
  prompt.insert(prompt.end(), {4, 5});
  turns[2].Submit(generator, {.prompt = prompt, .max_tokens = 1});
  EXPECT_EQ(Must(turns[2].pending[0].Wait()).cached_tokens, 149);
  EXPECT_EQ(generator.stats().computed_tokens - before, 3);
  for (const Transcript& turn : turns) EXPECT_TRUE(turn.Matches(model));
}

TEST(BatchingTest, ABlockThatIsComputedAgainStaysToBeFound) {
  const Generator generator = OnCpu({.layers = 1}, {.kv_cache_tokens = 192});
  std::vector<int64_t> prompt = RandomPrompt(64, 1);
  Must(generator.Submit({.prompt = prompt, .max_tokens = 1}).Wait());
  const Generation again = Must(generator.Submit({.prompt = prompt, .max_tokens = 80}).Wait());
  prompt.insert(prompt.end(), again.tokens.begin(), again.tokens.end());
  EXPECT_EQ(Must(generator.Submit({.prompt = prompt, .max_tokens = 1}).Wait()).cached_tokens, 143);
}

TEST(BatchingTest, PromptsOfManyLengthsLeaveNoProgramsBehind) {
  const Generator generator = OnCpu({.layers = 1});
  const auto held_after = [&](int64_t shortest, int64_t longest) {
    for (uint64_t i = 2 * shortest; std::cmp_less_equal(i / 2, longest); ++i) {
      Must(generator
               .Submit({.prompt = RandomPrompt(static_cast<int64_t>(i / 2), i), .max_tokens = 2})
               .Wait());
    }
    return generator.stats().memory.caches;
  };
  const int64_t before = held_after(33, 36);
  EXPECT_EQ(held_after(37, 47), before);
}

TEST(BatchingTest, OthersGoOnWhileALongPromptIsComputed) {
  const Generator generator = OnCpu({}, {.max_step_tokens = 21});
  int64_t made = 0;
  int64_t made_meanwhile = 0;
  std::optional<PendingGeneration> second;
  const auto on_token = [&](int64_t /*token*/) {
    if (++made > 1) return;
    second = generator.Submit({.prompt = RandomPrompt(200, 0),
                               .max_tokens = 1,
                               .on_token = [&](int64_t /*token*/) { made_meanwhile = made - 1; }});
  };
  ASSERT_TRUE(
      Succeeds(generator.Submit({.prompt = {1}, .max_tokens = 30, .on_token = on_token}).Wait()));
  ASSERT_TRUE(Succeeds(second.value().Wait()));
  EXPECT_EQ(made_meanwhile, 10);
}

TEST(BatchingTest, AStopTokenOrTheContextEndsAConversation) {
  const Generator generator = OnCpu({}, {.max_context = 20});
  const Generation whole = Must(generator.Submit({.prompt = {1, 2}}).Wait());
  ASSERT_EQ(whole.tokens.size(), 18);
  EXPECT_EQ(whole.reason, Generation::kLength);
  const Generation stopped =
      Must(generator.Submit({.prompt = {1, 2}, .stop_tokens = {whole.tokens[5]}}).Wait());
  EXPECT_EQ(stopped.tokens, std::vector(whole.tokens.begin(),
                                        std::ranges::find(whole.tokens, whole.tokens[5]) + 1));
  EXPECT_EQ(stopped.reason, Generation::kStopToken);
}

TEST(BatchingTest, ManyThreadsSubmitAndCancelWhileMemoryStaysFlat) {
  const Generator generator =
      OnCpu({.layers = 1}, {.kv_cache_tokens = 512, .max_conversations = 4, .max_step_tokens = 8});
  const auto serve = [&] {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (uint64_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        for (int64_t turn = 0; turn < 150; ++turn) {
          const PendingGeneration pending = generator.Submit(
              {.prompt = RandomPrompt(1 + turn % 9, thread + turn), .max_tokens = 3});
          if (turn % 3 == 0) pending.Cancel();
          const StatusOr<Generation> outcome = pending.Wait();
          EXPECT_TRUE(outcome.ok() ? outcome->tokens.size() == 3 : turn % 3 == 0)
              << outcome.status();
        }
      });
    }
  };
  serve();
  const MemoryUsage warm = generator.stats().memory;
  serve();
  EXPECT_EQ(generator.stats().memory.state, warm.state);
  EXPECT_LE(generator.stats().memory.total(), 1.5 * static_cast<double>(warm.total()));
}

TEST(BatchingTest, DestructionCancelsWhatIsLeft) {
  std::optional<Generator> generator = OnCpu({}, {.max_conversations = 1});
  std::vector<PendingGeneration> pending;
  int done = 0;
  pending.reserve(2000);
  for (int i = 0; i < 2000; ++i) {
    pending.push_back(generator->Submit(
        {.prompt = {1}, .on_done = [&](const StatusOr<Generation>& /*outcome*/) { ++done; }}));
  }
  generator.reset();
  EXPECT_EQ(done, 2000);
  EXPECT_EQ(pending.back().Wait().status().code(), StatusCode::kCancelled);
}

TEST(RecognitionTest, WhatCannotBeProvedIsNamed) {
  using Model = LanguageModel;
  const auto refuses = [](const Graph& graph, std::string_view cause) {
    return Fails(Generator::Create(graph, {.session = {.devices = "cpu"}}),
                 StatusCode::kUnimplemented, cause);
  };
  const auto with = [](Model::Flaw flaw, Model::Style style = Model::kMerged) {
    return Model{.style = style, .flaw = flaw}.Build();
  };
  EXPECT_TRUE(refuses(with(Model::kSeesLaterTokens), "its mask is not causal"));
  EXPECT_TRUE(refuses(with(Model::kBiasByDistance), "differs from causal attention"));
  EXPECT_TRUE(
      refuses(with(Model::kCapsScores), "(Tanh): did not recognize it as part of attention"));
  EXPECT_TRUE(refuses(with(Model::kSumsOverTokens),
                      "(CumSum): cannot prove that it treats each token by itself"));
  EXPECT_TRUE(
      refuses(with(Model::kScalesByLength), "depends on more than each token's own position"));
  EXPECT_FALSE(Generator::Create(with(Model::kSeesLaterTokens, Model::kTraced),
                                 {.session = {.devices = "cpu"}})
                   .ok());
  GraphBuilder g;
  g.Output("y", g.Relu(g.Input("x", kFloat32, {"batch", 4})));
  EXPECT_TRUE(refuses(Must(g.Build()), "found no KV cache"));
  EXPECT_TRUE(Fails(Generator::Create(Model().Build(), {.kv_cache_bytes = 100}),
                    StatusCode::kInvalidArgument, "a block of 64 tokens takes"));
}

// One conversation's last step is queued, and then the first of another, which gets its block.
bool SurvivesReuse(uint64_t seed, bool completes_first) {
  const LanguageModel model{.layers = 1};
  const auto runner = Must(engine::StepRunner::Create(
      engine::Access::Source(model.Build()),
      {.session = {.devices = "cpu"}, .kv_cache_tokens = 64, .logits = true},
      engine::LinkedBackends(), CreateHostileDevice(seed)));
  engine::RankSession& session = runner->session();
  engine::KvBlocks blocks(1);
  const GenerationRequest greedy;
  std::vector<engine::ActiveRun> runs;
  std::vector<engine::Context*> contexts;
  std::vector<TensorMap> results(2);
  for (uint64_t conversation = 0; conversation < 2; ++conversation) {
    const std::vector<int64_t> prompt = RandomPrompt(9, conversation);
    engine::BlockTable table;
    EXPECT_EQ(blocks.Admit(prompt, table), 0);
    const engine::StepPart part{prompt, 0, table.blocks, &greedy};
    TensorMap inputs;
    for (const auto& [name, tensor] : Must(runner->Fill({&part, 1})).inputs)
      inputs.Set(name, Must(engine::CloneTensor(tensor)));
    const engine::ActiveRun& run = runs.emplace_back(
        Must(session.Bind(inputs, results[conversation], &results[conversation], {})));
    EXPECT_TRUE(Succeeds(session.executor().Allocate(*run.executable, *run.frame)));
    EXPECT_TRUE(Succeeds(engine::Enqueuer(session.device(), *run.executable, *run.frame, nullptr)
                             .UpToCommit(std::nullopt)));
    contexts.insert(contexts.end(), run.frame->contexts.begin(), run.frame->contexts.end());
    if (completes_first || conversation == 1) {
      EXPECT_TRUE(Succeeds(session.device().Synchronize(contexts)));
    }
    blocks.Release(table, prompt);
  }
  const auto is_right = [&](uint64_t conversation) {
    Transcript transcript{
        RandomPrompt(9, conversation), {ToVector(results[conversation]["logits"])}, {}};
    transcript.tokens.push_back(0);
    return static_cast<bool>(transcript.Matches(model));
  };
  return is_right(0) && is_right(1);
}

TEST(BlockReuseTest, ReleasingABlockBeforeItsStepHasCompletedCorruptsARun) {
  int corrupted = 0;
  for (uint64_t seed = 0; seed < 24; ++seed) {
    EXPECT_TRUE(SurvivesReuse(seed, /*completes_first=*/true)) << "seed " << seed;
    corrupted += SurvivesReuse(seed, /*completes_first=*/false) ? 0 : 1;
  }
  EXPECT_GT(corrupted, 0);
}

TEST(BlockReuseTest, TheBatcherIsRightOnTheHostileDevice) {
  const LanguageModel model;
  const auto runner = Must(engine::StepRunner::Create(
      engine::Access::Source(model.Build()),
      {.session = {.devices = "cpu", .streams = 3}, .kv_cache_tokens = 192, .logits = true},
      engine::LinkedBackends(), CreateHostileDevice(1)));
  engine::Batcher batcher(*runner);
  std::vector<Transcript> transcripts(6);
  for (uint64_t seed = 0; Transcript& own : transcripts) {
    own.tokens = RandomPrompt(55, seed++);
    engine::Conversations added = {std::make_shared<engine::Conversation>(
        GenerationRequest{.prompt = own.tokens,
                          .max_tokens = 15,
                          .on_logits =
                              [&own](std::span<const float> row) {
                                own.logits.emplace_back(row.begin(), row.end());
                              },
                          .on_token = [&own](int64_t token) { own.tokens.push_back(token); }},
        0)};
    ASSERT_TRUE(Succeeds(added.front()->Accept(*runner)));
    batcher.Add(added);
  }
  while (!batcher.idle()) batcher.Step();
  EXPECT_GT(batcher.preemptions(), 0);
  for (const Transcript& own : transcripts) {
    EXPECT_EQ(own.logits.size(), 15);
    EXPECT_TRUE(own.Matches(model));
  }
}

}  // namespace
}  // namespace braid::test
