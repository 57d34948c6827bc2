// Measures of a generator that the command does not take. tools/models/run generation calls it.

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <fstream>
#include <iostream>
#include <iterator>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "braid/braid.h"
#include "tools/benchmarks/measure.h"
#include "tools/cli/timing.h"

namespace braid::benchmarks {
namespace {

constexpr std::string_view kGenerationUsage = R"(usage: generation MEASURE [MODEL], on two threads
  perplexity MODEL   of the token ids on standard input
  mingling MODEL     the most that neighbours move a logit, as a share of the logits' range
  soak MODEL         resident bytes after each 1,000 of 10,000 requests
  bandwidth          bytes a second at which memory is read
)";

constexpr int kThreads = 2;

Generator Open(const std::string& model, GeneratorOptions options) {
  options.session = {.devices = "cpu", .threads = kThreads};
  return Must(Generator::Create(Must(LoadOnnx(model)), options));
}

std::vector<int64_t> RandomIds(const Generator& generator, uint64_t count,
                               std::mt19937_64& random) {
  std::vector<int64_t> ids(count);
  for (int64_t& id : ids) id = static_cast<int64_t>(random() % generator.vocabulary());
  return ids;
}

void AwaitUnlessCancelled(const PendingGeneration& pending) {
  const StatusOr<Generation> outcome = pending.Wait();
  if (outcome.status().code() != StatusCode::kCancelled) Must(outcome);
}

// Each request finds all but its last token in the KV cache.
double Perplexity(const Generator& generator, const std::vector<int64_t>& ids) {
  double loss = 0;
  for (auto next = ids.begin() + 1; next < ids.end(); ++next) {
    const auto add_loss = [&](std::span<const float> logits) {
      double sum = 0;
      for (const double logit : logits) sum += std::exp(logit - logits[*next]);
      loss += std::log(sum);
    };
    Must(generator.Submit({.prompt = {ids.begin(), next}, .max_tokens = 1, .on_logits = add_loss})
             .Wait());
  }
  return std::exp(loss / static_cast<double>(ids.size() - 1));
}

// Those that are not cancelled are then run alone, on a new generator.
double Mingling(const std::string& model) {
  struct Talk {
    GenerationRequest request;
    std::vector<std::vector<float>> logits = {};
  };
  std::deque<Talk> talks;
  const auto recording = [](Talk& talk) {
    GenerationRequest request = talk.request;
    request.on_logits = [&talk](std::span<const float> row) {
      talk.logits.emplace_back(row.begin(), row.end());
    };
    return request;
  };
  {
    const Generator crowded = Open(model, {.kv_cache_tokens = 768, .logits = true});
    std::mt19937_64 random(1);
    std::vector<PendingGeneration> pending;
    for (size_t i = 0; i < 24; ++i) {
      if (i >= 16) AwaitUnlessCancelled(pending[i - 16]);
      talks.push_back({{.prompt = RandomIds(crowded, 30 + random() % 40, random),
                        .max_tokens = 8 + random() % 16}});
      pending.push_back(crowded.Submit(recording(talks.back())));
      if (i >= 16 && i % 2 == 0) pending[i - random() % 16].Cancel();
    }
    std::ranges::for_each(pending, AwaitUnlessCancelled);
  }
  const Generator alone = Open(model, {.logits = true});
  double worst = 0;
  for (const Talk& talk : talks) {
    if (talk.logits.empty()) continue;
    Talk again{talk.request};
    again.request.max_tokens = talk.logits.size();
    Must(alone.Submit(recording(again)).Wait());
    for (size_t row = 0; row < talk.logits.size(); ++row) {
      const auto [low, high] = std::ranges::minmax(again.logits[row]);
      for (size_t id = 0; id < talk.logits[row].size(); ++id) {
        worst = std::max<double>(
            worst, std::abs(talk.logits[row][id] - again.logits[row][id]) / (high - low));
      }
    }
  }
  return worst;
}

void Soak(const Generator& generator) {
  std::mt19937_64 random(1);
  std::deque<PendingGeneration> pending;
  // These end one by one, so each number of conversations has its program before memory is read.
  for (int tokens = 1; tokens <= 16; ++tokens) {
    pending.push_back(generator.Submit({.prompt = {1}, .max_tokens = 2 * tokens + 2}));
  }
  for (; !pending.empty(); pending.pop_front()) AwaitUnlessCancelled(pending.front());
  for (int request = 1; request <= 10'000; ++request) {
    pending.push_back(generator.Submit({.prompt = RandomIds(generator, 1 + random() % 4, random),
                                        .max_tokens = 1 + random() % 3,
                                        .temperature = random() % 8 == 0 ? 1.0F : 0.0F}));
    if (random() % 8 == 0) pending[random() % pending.size()].Cancel();
    if (pending.size() == 16) {
      AwaitUnlessCancelled(pending.front());
      pending.pop_front();
    }
    if (request % 1000 != 0) continue;
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    std::cout << pages * sysconf(_SC_PAGESIZE) << '\n';
  }
}

// Each thread fetches ahead, as the matmuls do.
double ReadBandwidth(const Session& session) {
  constexpr int64_t kWords = int64_t{1} << 27;
  const Tensor buffer = Must(session.Allocate(kInt64, {kWords}));
  const std::span<int64_t> words = buffer.values<int64_t>();
  std::ranges::fill(words, 1);
  double best_ms = INFINITY;
  for (int round = 0; round < 5; ++round) {
    const cli::Stopwatch watch;
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int64_t thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([own = words.subspan(thread * kWords / kThreads, kWords / kThreads)] {
        int64_t sum = 0;
        for (size_t i = 0; i + 256 < own.size(); i += 8) {
          __builtin_prefetch(&own[i + 256], 0, 2);
          sum += own[i];
        }
        own[0] = sum;
      });
    }
    threads.clear();
    best_ms = std::min(best_ms, watch.ms());
  }
  return 1000 * static_cast<double>(buffer.bytes()) / best_ms;
}

int MeasureGeneration(const std::vector<std::string>& words) {
  const std::string measure =
      words.size() == (!words.empty() && words[0] == "bandwidth" ? 1 : 2) ? words[0] : "";
  if (measure == "perplexity") {
    std::cout << Perplexity(Open(words[1], {.logits = true}),
                            {std::istream_iterator<int64_t>(std::cin), {}})
              << '\n';
  } else if (measure == "mingling") {
    std::cout << Mingling(words[1]) << '\n';
  } else if (measure == "soak") {
    Soak(Open(words[1], {.kv_cache_tokens = 2048}));
  } else if (measure == "bandwidth") {
    GraphBuilder g;
    g.Output("y", g.Input("x", kFloat32, {1}));
    std::cout << ReadBandwidth(Must(Session::Create(Must(g.Build()), {.devices = "cpu"}))) << '\n';
  } else {
    std::cerr << kGenerationUsage;
    return 2;
  }
  return 0;
}

}  // namespace
}  // namespace braid::benchmarks

int main(int argc, char** argv) {
  return braid::benchmarks::MeasureGeneration({argv + 1, argv + argc});
}
