// Inputs are a function of the rank, so every process can work out every result by itself.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>

#include "engine/core/dtype.h"
#include "tests/comm/suite.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using engine::Collective;
using engine::Memory;
using engine::Share;
// Holds every value of every type.
using Real = long double;
using Reals = std::vector<Real>;

constexpr DType kReducible[] = {kFloat32, kFloat64, kFloat16, kBFloat16, kInt8,
                                kUInt8,   kInt32,   kUInt32,  kInt64,    kUInt64};
constexpr DType kFloats[] = {kFloat32, kFloat64, kFloat16, kBFloat16};
constexpr DType kEveryType[] = {kFloat32, kFloat64, kFloat16, kBFloat16, kInt8,   kUInt8, kInt32,
                                kUInt32,  kInt64,   kUInt64,  kInt16,    kUInt16, kBool};
constexpr Reduction kReductions[] = {Reduction::kSum, Reduction::kMean, Reduction::kMin,
                                     Reduction::kMax};
// The last spans several of the pieces that transports cut messages into.
constexpr int64_t kCounts[] = {1, 2, 3, 67, 4099, 700'001};
constexpr size_t kGuard = 256;
constexpr std::byte kUnwritten{0xA5};

// Calls `use` with a value of the C++ type. A bfloat16 is the upper half of a float.
template <class Use>
void WithType(DType dtype, const Use& use) {
  switch (dtype) {
    case kFloat64:
      return use(double{});
    case kFloat16:
      return use(_Float16{});
    case kInt8:
      return use(int8_t{});
    case kUInt8:
      return use(uint8_t{});
    case kInt32:
      return use(int32_t{});
    case kUInt32:
      return use(uint32_t{});
    case kInt64:
      return use(int64_t{});
    case kUInt64:
      return use(uint64_t{});
    default:
      return use(float{});
  }
}

Bytes Encode(DType dtype, const Reals& values) {
  const size_t size = DTypeSize(dtype);
  Bytes bytes(values.size() * size);
  WithType(dtype, [&]<class T>(T) {
    for (size_t i = 0; i < values.size(); ++i) {
      const T value = static_cast<T>(values[i]);
      std::memcpy(&bytes[i * size], reinterpret_cast<const char*>(&value + 1) - size, size);
    }
  });
  return bytes;
}

Reals Decode(DType dtype, const Bytes& bytes) {
  const size_t size = DTypeSize(dtype);
  Reals values(bytes.size() / size);
  WithType(dtype, [&]<class T>(T) {
    for (size_t i = 0; i < values.size(); ++i) {
      T value = 0;
      std::memcpy(reinterpret_cast<char*>(&value + 1) - size, &bytes[i * size], size);
      values[i] = value;
    }
  });
  return values;
}

Real Epsilon(DType dtype) {
  if (!engine::IsFloat(dtype)) return 0;
  return std::ldexp(1, dtype == kFloat64   ? -52
                       : dtype == kFloat32 ? -23
                       : dtype == kFloat16 ? -10
                                           : -7);
}

Bytes RandomBytes(int64_t size, int rank) {
  std::minstd_rand random(size * 64 + rank + 1);
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random() >> 8);
  return bytes;
}

// Whole numbers whose sums over eight ranks are exact in the type, in any order. Those of wide
// integers are too long for a float of that width.
Reals WholeNumbers(DType dtype, int64_t count, int rank) {
  std::mt19937_64 random(count * 64 + rank);
  const int bits = engine::IsFloat(dtype) ? 4 : 8 * DTypeSize(dtype) - 4;
  const bool is_signed = dtype != kUInt8 && dtype != kUInt32 && dtype != kUInt64;
  Reals values(count);
  for (Real& value : values) {
    const uint64_t word = random();
    value = static_cast<int64_t>(word >> (64 - bits)) * (is_signed && word % 2 == 1 ? -1 : 1);
  }
  return values;
}

Bytes Part(const Bytes& bytes, int64_t index, int64_t size) {
  return {bytes.begin() + index * size, bytes.begin() + (index + 1) * size};
}

struct Call {
  Collective collective;
  Bytes in = {};
  int64_t out_bytes = 0;
  bool in_place = false;
};

// Memory between guards, aligned to its elements and no further.
class Buffer {
 public:
  Buffer(Rank& rank, const Bytes& contents, DType dtype)
      : rank_(rank), front_(kGuard + DTypeSize(dtype)), size_(contents.size()) {
    Bytes all(front_ + size_ + kGuard, kUnwritten);
    std::ranges::copy(contents, all.begin() + front_);
    memory_ = rank.Upload(all);
  }

  std::byte* data() const { return size_ > 0 ? memory_.get() + front_ : nullptr; }

  Bytes Read() const {
    const Bytes all = rank_.Download(memory_.get(), front_ + size_ + kGuard);
    EXPECT_EQ(std::count(all.begin(), all.begin() + front_, kUnwritten), front_);
    EXPECT_EQ(std::count(all.end() - kGuard, all.end(), kUnwritten), kGuard);
    return {all.begin() + front_, all.end() - kGuard};
  }

 private:
  Rank& rank_;
  size_t front_;
  size_t size_;
  Memory memory_;
};

class TransportTest : public testing::TestWithParam<int> {
 protected:
  // Each rank launches its calls back to back. Returns their outputs by rank, for this process.
  std::vector<std::vector<Bytes>> RunAll(const std::function<std::vector<Call>(int rank)>& make) {
    std::vector<std::vector<Call>> calls(ranks_);
    std::vector<std::vector<Buffer>> ins(ranks_);
    std::vector<std::vector<Buffer>> outs(ranks_);
    for (const std::unique_ptr<Rank>& rank : group_) {
      const int r = rank->communicator().share().rank;
      calls[r] = make(r);
      for (const Call& call : calls[r]) {
        const DType dtype = call.collective.dtype;
        ins[r].emplace_back(*rank, call.in, dtype);
        outs[r].push_back(call.in_place ? ins[r].back()
                                        : Buffer(*rank, Bytes(call.out_bytes, kUnwritten), dtype));
      }
    }
    OnEveryRank(group_, [&](Rank& rank, Share share) {
      const int r = share.rank;
      for (size_t i = 0; i < calls[r].size(); ++i) {
        EXPECT_TRUE(Succeeds(rank.communicator().Launch(
            rank.context(), calls[r][i].collective, ins[r][i].data(), outs[r][i].data(), "step")));
      }
      EXPECT_TRUE(Succeeds(rank.communicator().Await()));
      EXPECT_TRUE(Succeeds(rank.Drain()));
    });
    std::vector<std::vector<Bytes>> results(ranks_);
    for (int r = 0; r < ranks_; ++r) {
      for (size_t i = 0; i < calls[r].size(); ++i) {
        EXPECT_TRUE(calls[r][i].in_place || ins[r][i].Read() == calls[r][i].in) << "input changed";
        results[r].push_back(outs[r][i].Read());
      }
    }
    return results;
  }

  void Check(const std::function<Call(int rank)>& make,
             const std::function<void(int rank, const Bytes& out)>& check) {
    const auto results = RunAll([&](int rank) { return std::vector{make(rank)}; });
    for (int rank = 0; rank < ranks_; ++rank) {
      SCOPED_TRACE(absl::StrCat("rank ", rank));
      if (!results[rank].empty()) check(rank, results[rank][0]);
    }
  }

  // Sums must be exact. A mean may have been scaled first, and rounded at each step.
  void CheckReduction(const Collective& collective, const std::function<Reals(int rank)>& input,
                      bool in_place = false) {
    const DType dtype = collective.dtype;
    const Reduction reduction = collective.reduction;
    SCOPED_TRACE(absl::StrCat(engine::kCollectiveNames[collective.kind], " ",
                              engine::kReductionNames[static_cast<int>(reduction)], " of ",
                              collective.count, " ", DTypeName(dtype)));
    std::vector<Reals> inputs(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) inputs[rank] = input(rank);
    const int64_t bytes = collective.count * DTypeSize(dtype);
    Check([&](int rank) { return Call{collective, Encode(dtype, inputs[rank]), bytes, in_place}; },
          [&](int rank, const Bytes& out) {
            const Reals actual = Decode(dtype, out);
            const int64_t first =
                collective.kind == Collective::kAllReduce ? 0 : rank * collective.count;
            for (int64_t i = 0; i < collective.count; ++i) {
              const auto [expected, tolerance] = Reference(collective, inputs, first + i);
              if (std::isnan(expected) && std::isnan(actual[i])) continue;
              ASSERT_TRUE(actual[i] == expected || std::abs(actual[i] - expected) <= tolerance)
                  << "element " << i << " is " << actual[i] << ", not " << expected;
            }
          });
  }

  std::pair<Real, Real> Reference(const Collective& collective, const std::vector<Reals>& inputs,
                                  int64_t index) const {
    Real sum = 0;
    Real least = inputs[0][index];
    Real most = least;
    for (const Reals& input : inputs) {
      if (std::isnan(input[index])) return {input[index], 0};
      sum += input[index];
      least = std::min(least, input[index]);
      most = std::max(most, input[index]);
    }
    if (collective.reduction == Reduction::kSum) return {sum, 0};
    if (collective.reduction == Reduction::kMin) return {least, 0};
    if (collective.reduction == Reduction::kMax) return {most, 0};
    if (!engine::IsFloat(collective.dtype)) return {(sum - std::fmod(sum, ranks_)) / ranks_, 0};
    const Real roundings = transport_.scales_terms && DTypeSize(collective.dtype) > 2 ? ranks_ : 1;
    return {sum / ranks_, roundings * Epsilon(collective.dtype) * std::max(most, -least)};
  }

  // Every type at a small count, and one type at every count.
  static void ForEachSize(const std::function<void(DType, int64_t count, int64_t bytes)>& test) {
    const auto run = [&](DType dtype, int64_t count) {
      SCOPED_TRACE(absl::StrCat(count, " ", DTypeName(dtype)));
      test(dtype, count, count * DTypeSize(dtype));
    };
    for (DType dtype : kEveryType) run(dtype, 37);
    for (int64_t count : kCounts) run(kFloat16, count);
  }

  const int ranks_ = GetParam();
  const Transport transport_ = TransportUnderTest();
  const Group group_ = transport_.create(ranks_, kPatient);
};

TEST_P(TransportTest, AllReduceOfEveryTypeAndReduction) {
  for (DType dtype : kReducible) {
    for (Reduction reduction : kReductions) {
      CheckReduction({Collective::kAllReduce, dtype, 1031, reduction},
                     [&](int rank) { return WholeNumbers(dtype, 1031, rank); });
    }
  }
}

TEST_P(TransportTest, ReduceScatterOfEveryTypeAndReduction) {
  for (DType dtype : kReducible) {
    for (Reduction reduction : kReductions) {
      CheckReduction({Collective::kReduceScatter, dtype, 131, reduction},
                     [&](int rank) { return WholeNumbers(dtype, 131 * ranks_, rank); });
    }
  }
}

TEST_P(TransportTest, ReductionsOfOddSizesAndInPlace) {
  for (int64_t count : kCounts) {
    for (bool in_place : {false, true}) {
      CheckReduction(
          {Collective::kAllReduce, kFloat64, count},
          [&](int rank) { return WholeNumbers(kFloat64, count, rank); }, in_place);
    }
    const int64_t block = count / ranks_ + 1;
    CheckReduction({Collective::kReduceScatter, kInt64, block},
                   [&](int rank) { return WholeNumbers(kInt64, block * ranks_, rank); });
  }
}

TEST_P(TransportTest, AMeanOfLargeHalvesDoesNotOverflow) {
  for (Collective::Kind kind : {Collective::kAllReduce, Collective::kReduceScatter}) {
    const int64_t size = kind == Collective::kAllReduce ? 70 : 70 * ranks_;
    CheckReduction({kind, kFloat16, 70, Reduction::kMean},
                   [&](int rank) { return Reals(size, 60000 - 32 * rank); });
  }
}

TEST_P(TransportTest, NarrowTypesAccumulateInWiderOnes) {
  for (DType dtype : {kFloat16, kBFloat16}) {
    // Adding 1 to `big` changes nothing, but adding 2 does. Each rank has it in turn.
    const Real big = 2 / Epsilon(dtype);
    CheckReduction({Collective::kAllReduce, dtype, ranks_}, [&](int rank) {
      Reals values(ranks_, 1);
      values[rank] = ranks_ % 2 == 1 ? big : big - 1;  // The sum is even.
      return values;
    });
  }
  for (DType dtype : {kInt8, kInt32, kInt64}) {
    const Real most = std::ldexp(Real{1}, 8 * DTypeSize(dtype) - 1) - 8;
    CheckReduction({Collective::kAllReduce, dtype, 2, Reduction::kMean},
                   [&](int /*rank*/) { return Reals{most, -most}; });
  }
  for (DType dtype : {kUInt8, kUInt32, kUInt64}) {
    const Real most = std::ldexp(Real{1}, 8 * DTypeSize(dtype)) - 8;
    CheckReduction({Collective::kAllReduce, dtype, 1, Reduction::kMean},
                   [&](int /*rank*/) { return Reals{most}; });
  }
  // Partial sums leave the range of float16.
  CheckReduction({Collective::kAllReduce, kFloat16, 1}, [&](int rank) {
    return Reals{ranks_ < 3 || rank > 2 ? 0.0L : rank == 2 ? -60000.0L : 60000.0L};
  });
}

TEST_P(TransportTest, NaNAndInfinityGetThrough) {
  for (DType dtype : kFloats) {
    for (Reduction reduction : kReductions) {
      CheckReduction({Collective::kAllReduce, dtype, 3 * ranks_, reduction}, [&](int rank) {
        Reals values(3 * ranks_, rank);
        values[rank] = std::numeric_limits<Real>::quiet_NaN();
        values[ranks_ + rank] = std::numeric_limits<Real>::infinity();
        values[2 * ranks_ + rank] = -std::numeric_limits<Real>::infinity();
        return values;
      });
    }
  }
}

TEST_P(TransportTest, AllRanksGetTheSameBitsEveryTime) {
  for (const auto& [dtype, count] : {std::pair{kFloat32, 257}, std::pair{kFloat32, 300'007},
                                     std::pair{kBFloat16, 5003}, std::pair{kFloat64, 5003}}) {
    const int64_t bytes = count * DTypeSize(dtype);
    const auto sums = RunAll([&](int rank) {
      // Magnitudes so far apart that the order of a sum shows.
      std::minstd_rand random(rank + 1);
      Reals values(count);
      for (Real& value : values) {
        value = std::ldexp(static_cast<int>(random() % 2001) - 1000, random() % 16) / Real{3};
      }
      return std::vector(
          3, Call{{Collective::kAllReduce, dtype, count}, Encode(dtype, values), bytes});
    });
    Check(
        [&](int rank) {
          return Call{{Collective::kBroadcast, dtype, count}, sums[rank][0], bytes};
        },
        [&](int rank, const Bytes& first) {
          for (const Bytes& sum : sums[rank]) EXPECT_TRUE(sum == first);
        });
  }
}

TEST_P(TransportTest, AllGatherOfEvenUnevenAndEmptyShares) {
  ForEachSize([&](DType dtype, int64_t count, int64_t /*bytes*/) {
    std::vector<int64_t> uneven(ranks_);
    std::iota(uneven.rbegin(), uneven.rend(), count);
    std::vector<int64_t> last_only(ranks_);
    last_only.back() = count;
    std::vector<int64_t> gap = uneven;
    if (ranks_ > 1) gap[1] = 0;
    for (const auto& counts : {std::vector(ranks_, count), uneven, last_only, gap}) {
      std::vector<Bytes> shares;
      Bytes all;
      for (int rank = 0; rank < ranks_; ++rank) {
        shares.push_back(RandomBytes(counts[rank] * DTypeSize(dtype), rank));
        all.insert(all.end(), shares[rank].begin(), shares[rank].end());
      }
      const Collective gather = {.kind = Collective::kAllGather,
                                 .dtype = dtype,
                                 .count = std::reduce(counts.begin(), counts.end()),
                                 .counts = counts};
      Check([&](int rank) { return Call{gather, shares[rank], std::ssize(all)}; },
            [&](int /*rank*/, const Bytes& out) { EXPECT_TRUE(out == all); });
    }
  });
}

TEST_P(TransportTest, BroadcastFromEveryRoot) {
  ForEachSize([&](DType dtype, int64_t count, int64_t bytes) {
    for (int root = 0; root < ranks_; ++root) {
      const Collective broadcast = {Collective::kBroadcast, dtype, count, Reduction::kSum, root};
      const Bytes sent = RandomBytes(bytes, root);
      for (bool in_place : {false, true}) {
        const Bytes others(in_place ? bytes : 0);
        Check(
            [&](int rank) {
              return Call{broadcast, rank == root ? sent : others, bytes, in_place};
            },
            [&](int /*rank*/, const Bytes& out) { EXPECT_TRUE(out == sent); });
      }
    }
  });
}

TEST_P(TransportTest, AllToAllTransposesBlocks) {
  ForEachSize([&](DType dtype, int64_t count, int64_t bytes) {
    std::vector<Bytes> ins(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) ins[rank] = RandomBytes(bytes * ranks_, rank);
    Check(
        [&](int rank) {
          return Call{{Collective::kAllToAll, dtype, count}, ins[rank], bytes * ranks_};
        },
        [&](int rank, const Bytes& out) {
          for (int from = 0; from < ranks_; ++from) {
            EXPECT_TRUE(Part(out, from, bytes) == Part(ins[from], rank, bytes)) << from;
          }
        });
  });
}

// The ranks outside a pair run ahead, into later pairs and into the collective at the end.
TEST_P(TransportTest, EveryPairSendsInBothDirections) {
  ForEachSize([&](DType dtype, int64_t count, int64_t bytes) {
    std::vector<std::vector<Bytes>> expected(ranks_);
    const auto results = RunAll([&](int rank) {
      std::vector<Call> calls;
      for (int pair = 0; pair < ranks_ * ranks_; ++pair) {
        const int from = pair / ranks_;
        const int to = pair % ranks_;
        if (from == to || (rank != from && rank != to)) continue;
        const Bytes message = RandomBytes(bytes, pair);
        calls.push_back(
            rank == from
                ? Call{{Collective::kSend, dtype, count, Reduction::kSum, to}, message}
                : Call{{Collective::kRecv, dtype, count, Reduction::kSum, from}, {}, bytes});
        expected[rank].push_back(rank == from ? Bytes() : message);
      }
      calls.push_back({{Collective::kAllReduce, kInt32, 1}, Encode(kInt32, {1}), 4});
      expected[rank].push_back(Encode(kInt32, {static_cast<Real>(ranks_)}));
      return calls;
    });
    EXPECT_TRUE(results == expected);
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, TransportTest, testing::ValuesIn(TransportUnderTest().sizes),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace braid::test
