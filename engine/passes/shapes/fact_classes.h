#ifndef BRAID_ENGINE_PASSES_SHAPES_FACT_CLASSES_H_
#define BRAID_ENGINE_PASSES_SHAPES_FACT_CLASSES_H_

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/passes/shapes/symbols.h"

namespace braid::engine {

// The distinct symbolic facts among the values of a graph, each evaluated once for a set of shapes.
// A transformer has a few dozen, however many layers it has.
class FactClasses {
 public:
  using Id = int;

  explicit FactClasses(Symbols& symbols) : symbols_(symbols) {}

  // For facts whose rank is known, and whose dimensions the symbols express.
  Id Of(const Facts& facts);

  // Says that the symbols are about to get other values.
  void Reset() { ++epoch_; }
  // Brings `numbers` up to date with the symbols. False if they give the class no facts.
  bool Evaluate(Id id);
  const Facts& numbers(Id id) const { return classes_[id].numbers; }

  int64_t epoch() const { return epoch_; }
  // Whether `numbers` has changed after that epoch.
  bool ChangedSince(Id id, int64_t epoch) const { return classes_[id].changed > epoch; }

  size_t size() const { return classes_.size(); }

 private:
  struct Class {
    Facts numbers;
    std::optional<int> slot = {};
    std::vector<Symbols::Expression> extents = {};
    std::vector<Symbols::Expression> elements = {};
    bool is_fixed = false;
    int64_t evaluated = 0;
    int64_t changed = 0;
  };

  Symbols& symbols_;
  int64_t epoch_ = 1;
  std::vector<Class> classes_;
  std::unordered_map<std::string, Id> by_key_;
};

// Whether the facts are the same for every set of shapes.
bool AreFixed(const Facts& facts);

// Appends text that is equal only for equal attributes.
void AppendKey(const Attributes& attributes, std::string& key);

}  // namespace braid::engine

#endif  // BRAID_ENGINE_PASSES_SHAPES_FACT_CLASSES_H_
