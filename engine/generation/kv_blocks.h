#ifndef BRAID_ENGINE_GENERATION_KV_BLOCKS_H_
#define BRAID_ENGINE_GENERATION_KV_BLOCKS_H_

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace braid::engine {

// The blocks of one conversation.
struct BlockTable {
  std::vector<int32_t> blocks = {};
  int64_t published = 0;  // The full ones that others can find.
  uint64_t prefix = 0;    // Stands for the tokens of those.
};

// Who holds each block of a KV cache, and which tokens it has. A block that nothing holds keeps its
// tokens for a later request, until its room is needed. One thread at a time may call it.
class KvBlocks {
 public:
  explicit KvBlocks(int64_t blocks) : blocks_(blocks) {}

  // Fills an empty table with room for these tokens, and says how many of the first are there
  // already. That is never all of them. Nothing if there is no room.
  std::optional<int64_t> Admit(std::span<const int64_t> tokens, BlockTable& table);
  // Makes room for so many tokens in all. False, with nothing taken, if there is none.
  bool Grow(BlockTable& table, int64_t tokens);

  // Lets others share the full blocks of these first tokens. Each must be written before any step
  // reads it for another.
  void Publish(BlockTable& table, std::span<const int64_t> tokens);
  // Empties the table, whose blocks hold these tokens. The next Admit or Grow may hand them out to
  // be overwritten, so every step that uses them must have completed on its streams.
  void Release(BlockTable& table, std::span<const int64_t> tokens);

  // Frees every block, whoever holds it, and allocates nothing. After a step has failed, published
  // blocks may not have been written.
  void Clear();

 private:
  // What comes before a block, and its own tokens. They are compared, so no hash can mislead.
  using Contents = std::pair<uint64_t, std::vector<int64_t>>;

  struct Block {
    int holders = 0;
    std::optional<Contents> contents = {};
    uint64_t prefix = 0;                     // Stands for these contents, and is never used again.
    std::list<int32_t>::iterator idle = {};  // If it has no holder, and is below `touched_`.
  };

  int64_t Room() const { return std::ssize(blocks_) - touched_ + std::ssize(idle_); }
  std::optional<int32_t> Find(uint64_t prefix, std::span<const int64_t> tokens) const;
  uint64_t Enter(int32_t block, uint64_t prefix, std::span<const int64_t> tokens);
  void Forget(int32_t block);
  void Hold(int32_t block, BlockTable& table);

  std::vector<Block> blocks_;
  int32_t touched_ = 0;      // The blocks from here on have never been used.
  std::list<int32_t> idle_;  // Those with no contents, and then the least recently used.
  absl::flat_hash_map<Contents, int32_t> by_contents_;
  uint64_t prefixes_ = 0;
};

}  // namespace braid::engine

#endif  // BRAID_ENGINE_GENERATION_KV_BLOCKS_H_
