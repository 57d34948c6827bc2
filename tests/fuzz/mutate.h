// Seeded changes to files. Each keeps enough of a format to get past its first checks.

#ifndef BRAID_TESTS_FUZZ_MUTATE_H_
#define BRAID_TESTS_FUZZ_MUTATE_H_

#include <cstdint>
#include <iterator>
#include <random>
#include <string>

namespace braid::fuzz {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  size_t Below(size_t bound) { return engine_() % bound; }
  bool OneIn(size_t odds) { return Below(odds) == 0; }
  // Mostly small, or else near a power of two.
  int64_t Number();

  template <class Range>
  auto& Pick(Range& range) {
    return range[Below(std::size(range))];
  }

 private:
  std::mt19937_64 engine_;
};

// Each makes one change, for which it may borrow from `other`. The last two change bytes if either
// file is not in their format.
std::string MutateBytes(std::string bytes, const std::string& other, Random& random);
std::string MutateJson(std::string text, const std::string& other, Random& random);
std::string MutateModel(std::string bytes, const std::string& other, Random& random);

}  // namespace braid::fuzz

#endif  // BRAID_TESTS_FUZZ_MUTATE_H_
