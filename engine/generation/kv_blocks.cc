#include "engine/generation/kv_blocks.h"

#include <algorithm>
#include <ranges>

#include "engine/generation/paged_graph.h"

namespace braid::engine {
namespace {

int64_t BlocksFor(int64_t tokens) { return (tokens + kBlockTokens - 1) / kBlockTokens; }

}  // namespace

std::optional<int32_t> KvBlocks::Find(uint64_t prefix, std::span<const int64_t> tokens) const {
  const auto found = by_contents_.find(Contents(prefix, {tokens.begin(), tokens.end()}));
  return found != by_contents_.end() ? std::optional(found->second) : std::nullopt;
}

// If another block has the same contents, that one stays the one to find, unless it is idle. It
// could then be reused while later blocks still follow from it.
uint64_t KvBlocks::Enter(int32_t block, uint64_t prefix, std::span<const int64_t> tokens) {
  const auto [entry, is_new] =
      by_contents_.try_emplace(Contents(prefix, {tokens.begin(), tokens.end()}), block);
  if (is_new) {
    blocks_[block].contents = entry->first;
    blocks_[block].prefix = ++prefixes_;
  } else if (Block& twin = blocks_[entry->second]; twin.holders == 0) {
    blocks_[block].contents = std::exchange(twin.contents, std::nullopt);
    blocks_[block].prefix = twin.prefix;
    idle_.splice(idle_.begin(), idle_, twin.idle);
    entry->second = block;
  }
  return blocks_[entry->second].prefix;
}

void KvBlocks::Forget(int32_t block) {
  if (const std::optional<Contents> contents = std::exchange(blocks_[block].contents, std::nullopt))
    by_contents_.erase(*contents);
}

void KvBlocks::Clear() {
  std::ranges::fill(blocks_, Block());
  touched_ = 0;
  idle_.clear();
  by_contents_.clear();
}

void KvBlocks::Hold(int32_t block, BlockTable& table) {
  table.blocks.push_back(block);
  if (block == touched_) {
    ++touched_;
  } else if (blocks_[block].holders == 0) {
    idle_.erase(blocks_[block].idle);
  }
  ++blocks_[block].holders;
}

std::optional<int64_t> KvBlocks::Admit(std::span<const int64_t> tokens, BlockTable& table) {
  // The last token has to be computed, for its logits.
  std::span rest = tokens.first(tokens.size() - 1);
  std::vector<int32_t> found;
  uint64_t prefix = 0;
  for (; std::ssize(rest) >= kBlockTokens; rest = rest.subspan(kBlockTokens)) {
    const std::optional<int32_t> block = Find(prefix, rest.first(kBlockTokens));
    if (!block) break;
    found.push_back(*block);
    prefix = blocks_[*block].prefix;
  }
  const auto held =
      std::ranges::count_if(found, [&](int32_t block) { return blocks_[block].holders > 0; });
  if (BlocksFor(std::ssize(tokens)) - held > Room()) return std::nullopt;
  table = {.published = std::ssize(found), .prefix = prefix};
  for (const int32_t block : found) Hold(block, table);
  // A block that is not full has no holder, and goes to the one conversation that continues it.
  int64_t partial = std::min(std::ssize(rest), kBlockTokens - 1);
  for (; partial > 0; --partial) {
    if (const std::optional<int32_t> block = Find(prefix, rest.first(partial))) {
      Forget(*block);
      Hold(*block, table);
      break;
    }
  }
  Grow(table, std::ssize(tokens));
  return table.published * kBlockTokens + partial;
}

bool KvBlocks::Grow(BlockTable& table, int64_t tokens) {
  if (BlocksFor(tokens) - std::ssize(table.blocks) > Room()) return false;
  while (std::ssize(table.blocks) < BlocksFor(tokens)) {
    const bool reuses =
        !idle_.empty() && (!blocks_[idle_.front()].contents || touched_ == std::ssize(blocks_));
    const int32_t block = reuses ? idle_.front() : touched_;
    Forget(block);
    Hold(block, table);
  }
  return true;
}

void KvBlocks::Publish(BlockTable& table, std::span<const int64_t> tokens) {
  for (; table.published < std::ssize(tokens) / kBlockTokens; ++table.published) {
    table.prefix = Enter(table.blocks[table.published], table.prefix,
                         tokens.subspan(table.published * kBlockTokens, kBlockTokens));
  }
}

void KvBlocks::Release(BlockTable& table, std::span<const int64_t> tokens) {
  Publish(table, tokens);
  if (const int64_t partial = std::ssize(tokens) % kBlockTokens; partial > 0) {
    Enter(table.blocks[table.published], table.prefix, tokens.last(partial));
  }
  // A block is of no use without those before it, so the last is the first to go.
  for (const int32_t index : std::views::reverse(table.blocks)) {
    Block& block = blocks_[index];
    if (--block.holders == 0)
      block.idle = idle_.insert(block.contents ? idle_.end() : idle_.begin(), index);
  }
  table = {};
}

}  // namespace braid::engine
