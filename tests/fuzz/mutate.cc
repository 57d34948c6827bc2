#include "tests/fuzz/mutate.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "nlohmann/json.hpp"

namespace braid::fuzz {
namespace {

using Json = nlohmann::json;

void ListParts(Json& json, std::vector<Json*>& parts) {
  parts.push_back(&json);
  if (!json.is_structured()) return;
  for (Json& part : json) ListParts(part, parts);
}

}  // namespace

int64_t Random::Number() {
  if (!OneIn(4)) return static_cast<int64_t>(Below(12)) - 3;
  constexpr int kPowers[] = {5, 7, 8, 16, 20, 30, 31, 32, 40, 44, 62, 63};
  const uint64_t near = (uint64_t{1} << Pick(kPowers)) + Below(3) - 1;
  return static_cast<int64_t>(OneIn(3) ? -near : near);
}

std::string MutateBytes(std::string bytes, const std::string& other, Random& random) {
  const size_t at = random.Below(bytes.size() + 1);
  const size_t length = size_t{1} << random.Below(7);
  const int64_t number = random.Number();
  switch (random.Below(7)) {
    case 0:
      return bytes.erase(at, random.OneIn(8) ? std::string::npos : length);
    case 1:
      return bytes.insert(at, other, random.Below(other.size() + 1), length);
    case 2:
      return bytes.replace(at, length, other, std::min(at, other.size()), length);
    case 3:
      return bytes.replace(at, 8, reinterpret_cast<const char*>(&number), 8);
    case 4: {
      constexpr char kDigits[] = "0123456789";
      const size_t first = std::min(bytes.find_first_of(kDigits, at), bytes.size());
      return bytes.replace(first, bytes.find_first_not_of(kDigits, first) - first,
                           std::to_string(number));
    }
    default:
      return bytes.replace(at, 1, 1,
                           static_cast<char>(random.OneIn(2) ? number : random.Below(256)));
  }
}

std::string MutateJson(std::string text, const std::string& other, Random& random) {
  Json json = Json::parse(text, nullptr, false);
  Json donor = Json::parse(other, nullptr, false);
  if (json.is_discarded() || donor.is_discarded() || random.OneIn(10)) {
    return MutateBytes(std::move(text), other, random);
  }
  std::vector<Json*> parts;
  std::vector<Json*> gifts;
  ListParts(json, parts);
  ListParts(donor, gifts);
  Json& part = *random.Pick(parts);
  // Mostly of the same kind.
  Json* gift = random.Pick(gifts);
  for (int tries = 0; tries < 8 && gift->type() != part.type(); ++tries) gift = random.Pick(gifts);
  if (part.is_number() && !random.OneIn(4)) {
    part = random.Number();
  } else if (!part.is_structured() || part.empty() || random.OneIn(4)) {
    part = *gift;
  } else if (const auto member = std::next(part.begin(), random.Below(part.size()));
             random.OneIn(2)) {
    part.erase(member);
  } else if (part.is_array()) {
    part.push_back(Json(*member));
  } else if (gift->is_object()) {
    part.update(*gift);
  }
  return json.dump();
}

}  // namespace braid::fuzz
