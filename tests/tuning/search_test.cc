// The search, against made-up times.

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "engine/tuning/candidates.h"
#include "engine/tuning/kernel_search.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Asked;
using engine::ByName;
using engine::KnobRange;
using engine::KnobValues;

TEST(CandidatesTest, TheMemoListsEveryDivisor) {
  engine::TileMemo memo;
  for (int64_t extent = 1000; extent > 0; --extent) {
    std::vector<int64_t> divisors;
    for (int64_t tile = 1; tile <= extent; ++tile) {
      if (extent % tile == 0) divisors.push_back(tile);
    }
    EXPECT_EQ(memo.TilesOf(extent), divisors);
  }
}

// The threads meet the same extents while their memos are filling, so a shared memo would race.
TEST(CandidatesTest, ManyThreadsGiveWhatOneDoes) {
  std::vector<engine::Origin> origins;
  for (int64_t i = 0; i < 1600; ++i) {
    const int64_t extent = 12 * (1 + i / 8);
    origins.push_back({{}, {{"rows", 6, 1, extent, extent}, {"columns", 4, 2, 64, extent + 1}}});
  }
  const std::vector<std::vector<KnobValues>> together = engine::NeighborsOfAll(origins, 8);
  for (size_t i = 0; i < origins.size(); ++i) {
    engine::TileMemo memo;
    ASSERT_FALSE(together[i].empty());
    ASSERT_EQ(together[i], engine::Neighbors(origins[i], memo)) << i;
  }
}

TEST(CandidatesTest, ValuesStayWithinTheirBounds) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  engine::TileMemo memo;
  for (const KnobRange& knob : std::vector<KnobRange>{{"a", 0, 0, 3},
                                                      {"b", -5, -100, 100},
                                                      {"c", 1, 1, kMax},
                                                      {"d", 16, 16, 48, 7},
                                                      {"e", 8, 0, 1000, 97},
                                                      {"f", 1 << 20, 1, kMax, kMax / 2},
                                                      {"g", 0, 0, 64, 64}}) {
    for (const KnobValues& values : engine::Neighbors({{}, {knob}}, memo)) {
      EXPECT_GE(values.at(knob.name), knob.least) << knob.name;
      EXPECT_LE(values.at(knob.name), knob.most) << knob.name;
    }
  }
  EXPECT_EQ(engine::Neighbors({{}, {{"a", 1, 0, 2}, {"fixed", 4, 4, 4}}}, memo),
            (std::vector<KnobValues>{{{"a", 0}}, {{"a", 2}}}));
}

// A kernel's time, given a function that settles its knobs. Below 0, the trial fails.
using Choose = std::function<int64_t(const KnobRange&)>;
using Cost = std::function<double(const Choose&)>;

struct Outcome {
  ByName<KnobValues> best;
  int trials = 0;
};

Outcome Search(const ByName<Cost>& kernels) {
  ByName<Asked> asked;
  const auto measure = [&](ByName<KnobValues> values) {
    asked.clear();
    ByName<double> ms;
    for (const auto& [key, cost] : kernels) {
      ms[key] = cost([&](const KnobRange& knob) {
        asked[key].knobs.push_back(knob);
        const int64_t value = values[key].emplace(knob.name, knob.preferred).first->second;
        if (value >= knob.least && value <= knob.most) return value;
        asked[key].refused.insert(knob.name);
        return knob.preferred;
      });
    }
    return ms;
  };
  const ByName<double> defaults = measure({});
  engine::KernelSearch search(asked, 4);
  int trials = 0;
  for (; const auto values = search.Propose(); ++trials) {
    const ByName<double> ms = measure(*values);
    if (std::ranges::any_of(ms, [](const auto& entry) { return entry.second < 0; })) {
      search.RecordFailure();
    } else {
      search.Record(asked, ms, defaults);
    }
  }
  return {search.Best(), trials};
}

double Distance(int64_t value, double best) {
  return std::abs(std::log(static_cast<double>(value) / best));
}

TEST(KernelSearchTest, FindsEachKernelsTilesInTrialsThatDoNotGrowWithTheModel) {
  ByName<Cost> kernels;
  for (int i = 0; i < 200; ++i) {
    kernels[std::to_string(i)] = [i](const Choose& choose) {
      return 1 + Distance(choose({"rows", 1, 1, 512, 512}), 2 << i % 8) +
             Distance(choose({"columns", 384, 16, 384, 384}), 48);
    };
  }
  const Outcome outcome = Search(kernels);
  for (int i = 0; i < 200; ++i) {
    EXPECT_EQ(outcome.best.at(std::to_string(i)),
              (KnobValues{{"rows", 2 << i % 8}, {"columns", 48}}));
  }
  EXPECT_LT(outcome.trials, 80);
}

TEST(KernelSearchTest, GivesALosingAlgorithmsOwnKnobsAChance) {
  const Cost cost = [](const Choose& choose) {
    if (choose({"algorithm", 0, 0, 1}) == 0)
      return 2 + Distance(choose({"rows", 8, 1, 64, 64}), 16);
    return 1 + Distance(choose({"block", 64, 1, 64, 64}), 8);
  };
  EXPECT_EQ(Search({{"k", cost}}).best.at("k"), (KnobValues{{"algorithm", 1}, {"block", 8}}));
}

TEST(KernelSearchTest, KeepsNoValueThatAnotherAlgorithmRefuses) {
  const Cost cost = [](const Choose& choose) {
    const int64_t rows = choose({"rows", 8, 1, 64, 64});
    if (rows == 32 && choose({"algorithm", 0, 0, 1}) == 1) {
      choose({"depth", 1, 0, 1});
      return 1.0;
    }
    return (choose({"depth", 0, 0, 3}) == 3 ? 3 : 4) + Distance(rows, 32);
  };
  EXPECT_EQ(Search({{"k", cost}}).best.at("k"), (KnobValues{{"algorithm", 1}, {"rows", 32}}));
}

TEST(KernelSearchTest, AGainThatDoesNotRepeatIsDropped) {
  int times_tried = 0;
  const Cost cost = [&](const Choose& choose) {
    return choose({"algorithm", 0, 0, 1}) == 1 && times_tried++ == 0 ? 0.8 : 1.0;
  };
  EXPECT_TRUE(Search({{"k", cost}}).best.empty());
  EXPECT_EQ(times_tried, 2);
}

TEST(KernelSearchTest, ACandidateThatFailsCostsNoOtherKernelItsWinner) {
  ByName<Cost> kernels;
  for (int i = 0; i < 9; ++i) {
    kernels[std::to_string(i)] = [i](const Choose& choose) {
      return choose({"algorithm", 0, 0, 1}) == 0 ? 1 : i == 5 ? -1 : 0.9;
    };
  }
  const Outcome outcome = Search(kernels);
  EXPECT_EQ(outcome.best.size(), 8);
  EXPECT_FALSE(outcome.best.contains("5"));
}

}  // namespace
}  // namespace braid::test
