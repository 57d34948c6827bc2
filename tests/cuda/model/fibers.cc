#include "tests/cuda/model/fibers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "tests/cuda/model/tensor_cores.h"

// Leaves the callee-saved registers on this stack and its top in `*from`, and resumes the stack
// `to`, passing `argument` if that is new. swapcontext would make a system call each time, and a
// model of a transformer switches millions of times.
extern "C" void BraidSwitchStack(void* argument, void** from, void* to);
asm(R"(
  .pushsection .text
  .globl BraidSwitchStack
  .hidden BraidSwitchStack
  .type BraidSwitchStack, @function
BraidSwitchStack:
  .irp register, rbp, rbx, r12, r13, r14, r15
  pushq %\register
  .endr
  movq %rsp, (%rsi)
  movq %rdx, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  popq %\register
  .endr
  ret
  .size BraidSwitchStack, . - BraidSwitchStack
  .popsection
)");

namespace braid::cuda::model {
namespace {

constexpr int kSavedRegisters = 6;
constexpr size_t kStackBytes = size_t{64} << 10;  // Of which the lowest page is a guard.

std::vector<int64_t> Shuffled(int64_t first, int64_t end, std::mt19937_64& random) {
  std::vector<int64_t> order(end - first);
  std::iota(order.begin(), order.end(), first);
  std::ranges::shuffle(order, random);
  return order;
}

}  // namespace

// Where a fiber has stopped.
struct Stop {
  enum Kind { kShuffle, kMatrix, kBarrier, kEnd };

  bool operator==(const Stop&) const = default;

  std::string Describe() const {
    if (kind == kEnd) return "has returned";
    constexpr const char* kNames[] = {"shuffle", "matrix instruction", "barrier"};
    return absl::StrCat("is at the ", kNames[kind], " on line ", line);
  }

  Kind kind = kEnd;
  int line = 0;
};

// The fibers of one block at a time.
class FiberBlock {
 public:
  using Body = absl::FunctionRef<void(const FiberThread&)>;

  FiberBlock()
      : stacks_(static_cast<std::byte*>(mmap(nullptr, kBlockThreads * kStackBytes,
                                             PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                                             -1, 0))) {
    CHECK(stacks_ != MAP_FAILED);
    for (int index = 0; index < kBlockThreads; ++index) {
      CHECK_EQ(mprotect(stacks_ + index * kStackBytes, getpagesize(), PROT_NONE), 0);
    }
  }
  FiberBlock(const FiberBlock&) = delete;
  FiberBlock& operator=(const FiberBlock&) = delete;
  ~FiberBlock() { munmap(stacks_, kBlockThreads * kStackBytes); }

  absl::Status Run(int64_t block, const Grid& grid, std::mt19937_64& random, const Body& body) {
    body_ = &body;
    shared_.assign(grid.shared_bytes, std::byte{0xFF});
    for (auto& copies : copies_) copies.clear();
    for (int index = 0; index < kBlockThreads; ++index) Start({{block, grid.blocks, index}, this});
    do {
      const std::vector<int64_t> lanes = Shuffled(0, kLanes, random);
      for (int64_t warp : Shuffled(0, kBlockWarps, random)) {
        if (absl::Status status = RunWarp(warp * kLanes, lanes); !status.ok()) return status;
      }
      if (absl::Status status = Meet(0, kBlockThreads); !status.ok()) return status;
    } while (fibers_[0].stop.kind != Stop::kEnd);
    return absl::OkStatus();
  }

  // These are for the fibers themselves.
  void Yield(int index, Stop stop) {
    fibers_[index].stop = stop;
    BraidSwitchStack(nullptr, &fibers_[index].stack, scheduler_);
  }

  uint64_t Shuffle(int index, uint64_t bits, int mask, int line) {
    CHECK(mask >= 0 && mask < kLanes) << "a shuffle leaves its warp";
    fibers_[index].sent = bits;
    fibers_[index].partner = index ^ mask;
    Yield(index, {Stop::kShuffle, line});
    return fibers_[index].received;
  }

  // Returns once `instruction` has run on the operands of the whole warp.
  void Execute(int index, void (*instruction)(const WarpOperands&), const void* operands,
               int line) {
    instruction_ = instruction;
    operands_[index % kLanes] = operands;
    Yield(index, {Stop::kMatrix, line});
  }

  void* shared() { return shared_.data(); }

  void CheckSharedRun(const void* first) const {
    const auto offset =
        reinterpret_cast<uintptr_t>(first) - reinterpret_cast<uintptr_t>(shared_.data());
    CHECK(offset < shared_.size() && offset % kRunBytes == 0)
        << "16 bytes are misaligned, or not in shared memory";
  }

  std::vector<std::pair<void*, const void*>>& copies(int index) { return copies_[index]; }

 private:
  struct Fiber {
    FiberThread thread;
    void* stack = nullptr;
    Stop stop = {};
    int partner = 0;
    uint64_t sent = 0;
    uint64_t received = 0;
  };

  // Never returns: nothing resumes a fiber that has ended.
  static void Main(const FiberThread* thread) {
    (*thread->owner->body_)(*thread);
    thread->owner->Yield(thread->index, {Stop::kEnd});
  }

  // Lays out a stack as if Main had been called from nowhere, and had at once switched away.
  void Start(const FiberThread& thread) {
    // The tops are staggered, or they would all compete for the same lines of the cache.
    auto* top = reinterpret_cast<uintptr_t*>(stacks_ + (thread.index + 1) * kStackBytes -
                                             thread.index % kLanes * 448);
    top[-1] = 0;
    top[-2] = reinterpret_cast<uintptr_t>(&Main);
    fibers_[thread.index] = {.thread = thread, .stack = top - 2 - kSavedRegisters};
  }

  // Up to its next barrier, or its end.
  absl::Status RunWarp(int first, const std::vector<int64_t>& lanes) {
    while (true) {
      for (int64_t lane : lanes) {
        Fiber& fiber = fibers_[first + lane];
        BraidSwitchStack(&fiber.thread, &scheduler_, fiber.stack);
      }
      if (absl::Status status = Meet(first, kLanes); !status.ok()) return status;
      if (fibers_[first].stop.kind == Stop::kMatrix) {
        instruction_(operands_);
        continue;
      }
      if (fibers_[first].stop.kind != Stop::kShuffle) return absl::OkStatus();
      for (int index = first; index < first + kLanes; ++index) {
        fibers_[index].received = fibers_[fibers_[index].partner].sent;
      }
    }
  }

  absl::Status Meet(int first, int count) const {
    for (int index = first + 1; index < first + count; ++index) {
      if (fibers_[index].stop == fibers_[first].stop) continue;
      return absl::InternalError(absl::StrCat("threads diverge: thread ", first, " ",
                                              fibers_[first].stop.Describe(), ", and thread ",
                                              index, " ", fibers_[index].stop.Describe()));
    }
    return absl::OkStatus();
  }

  std::byte* const stacks_;
  const Body* body_ = nullptr;
  void* scheduler_ = nullptr;
  std::array<Fiber, kBlockThreads> fibers_;
  std::vector<std::byte> shared_;
  // By thread, the target and source of each copy that it has not awaited.
  std::array<std::vector<std::pair<void*, const void*>>, kBlockThreads> copies_;
  // Of the warp that is running.
  void (*instruction_)(const WarpOperands&) = nullptr;
  WarpOperands operands_ = {};
};

uint64_t FiberThread::ShuffleBits(uint64_t bits, int mask, int line) const {
  return owner->Shuffle(index, bits, mask, line);
}

void FiberThread::Barrier(int line) const { owner->Yield(index, {Stop::kBarrier, line}); }

void* FiberThread::Shared() const { return owner->shared(); }

void FiberThread::StartCopy(void* to, const void* from) const {
  owner->CheckSharedRun(to);
  CHECK_EQ(reinterpret_cast<uintptr_t>(from) % kRunBytes, 0U) << "a copy's source is misaligned";
  std::memset(to, 0xFF, kRunBytes);
  owner->copies(index).emplace_back(to, from);
}

void FiberThread::AwaitCopies() const {
  for (const auto& [to, from] : owner->copies(index)) std::memcpy(to, from, kRunBytes);
  owner->copies(index).clear();
}

void FiberThread::MultiplyAddAs(bool is_bfloat16, const uint32_t* a, const uint32_t* b, float* sums,
                                int line) const {
  const MultiplyAddOperands operands = {is_bfloat16, a, b, sums};
  owner->Execute(index, MultiplyAddInWarp, &operands, line);
}

void FiberThread::LoadTransposed(const uint16_t* row, uint32_t (&words)[4], int line) const {
  owner->CheckSharedRun(row);
  const LoadTransposedOperands operands = {row, words};
  owner->Execute(index, LoadTransposedInWarp, &operands, line);
}

void RunPlainly(const Grid& grid, std::mt19937_64& random,
                absl::FunctionRef<void(const PlainThread&)> body) {
  const std::vector<int64_t> threads = Shuffled(0, kBlockThreads, random);
  for (int64_t block : Shuffled(grid.first, grid.end, random)) {
    for (int64_t index : threads) body({block, grid.blocks, static_cast<int>(index)});
  }
}

absl::Status RunOnFibers(const Grid& grid, std::mt19937_64& random,
                         absl::FunctionRef<void(const FiberThread&)> body) {
  thread_local const auto fibers = std::make_unique<FiberBlock>();
  for (int64_t block : Shuffled(grid.first, grid.end, random)) {
    if (absl::Status status = fibers->Run(block, grid, random, body); !status.ok()) {
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace braid::cuda::model
