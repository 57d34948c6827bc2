// Gives each reader mutated files. None may crash, hang, or fail without a cause.

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/ascii.h"
#include "engine/compile/choices/tuning_file.h"
#include "engine/training/checkpoint.h"
#include "tests/fuzz/mutate.h"
#include "tests/onnx/fixtures.h"
#include "tools/cli/elements.h"
#include "tools/cli/npy.h"

// No file here has cause for a large allocation.
extern "C" const char* __asan_default_options() { return "max_allocation_size_mb=256"; }

namespace braid::fuzz {
namespace {

namespace fs = std::filesystem;
using fixtures::Contents;
using Mutator = std::function<std::string(std::string, const std::string&, Random&)>;
using Reader = std::function<Status(const std::string&)>;

constexpr int kShortRun = 4000;
constexpr unsigned kHangSeconds = 20;
constexpr size_t kLargestFile = 64 << 10;

std::string Variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

// A message without its names and numbers, which stands for the check that gave it.
std::string KindOf(const Status& status) {
  std::string kind;
  int depth = 0;
  bool quoted = false;
  for (char c : status.message().substr(0, 300)) {
    quoted ^= c == '"';
    depth += c == '[' ? 1 : c == ']' ? -1 : 0;
    if (!quoted && depth == 0 && absl::ascii_isalpha(c)) kind += c;
  }
  return kind;
}

// The file in hand is always on disk, so it is there after a crash. Mutants that are accepted, or
// that meet a check which none has met, are mutated further.
void Fuzz(const std::vector<std::string>& seeds, const Mutator& mutate, const Reader& read) {
  const uint64_t seed = std::stoull(Variable("BRAID_FUZZ_SEED", "1"));
  const std::chrono::seconds length(std::stoll(Variable("BRAID_FUZZ_SECONDS", "0")));
  const fs::path latest = fs::path(Variable("TEST_UNDECLARED_OUTPUTS_DIR", testing::TempDir())) /
                          testing::UnitTest::GetInstance()->current_test_info()->name();
  std::printf("seed %lu; the latest file is %s\n", seed, latest.c_str());
  std::fflush(stdout);
  const int file = open(latest.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
  Random random(seed);
  std::vector<std::string> pool(seeds.size() + 200);
  for (std::string& each : pool) each = random.Pick(seeds);
  std::set<std::string> kinds;
  int64_t files = 0;
  int64_t accepted = 0;
  const auto end = std::chrono::steady_clock::now() + length;
  while (files++ < kShortRun || std::chrono::steady_clock::now() < end) {
    std::string bytes = random.OneIn(3) ? random.Pick(seeds) : random.Pick(pool);
    do {
      const std::string other = random.OneIn(2) ? bytes : random.Pick(seeds);
      bytes = mutate(bytes, other, random);
    } while (random.OneIn(2));
    if (bytes.size() > kLargestFile) continue;
    ASSERT_EQ(pwrite(file, bytes.data(), bytes.size(), 0), std::ssize(bytes));
    ASSERT_EQ(ftruncate(file, std::ssize(bytes)), 0);
    alarm(kHangSeconds);
    const Status status = read(bytes);
    alarm(0);
    ASSERT_TRUE(status.ok() ||
                (status.code() != StatusCode::kInternal && !status.message().empty()))
        << status;
    accepted += status.ok() ? 1 : 0;
    if (kinds.insert(KindOf(status)).second || status.ok()) random.Pick(pool) = bytes;
  }
  close(file);
  fs::remove(latest);
  std::printf("%ld files, %ld accepted, %zu kinds of outcome\n", files - 1, accepted, kinds.size());
  // Otherwise the mutants do not reach the reader's checks.
  EXPECT_GT(accepted, files / 100);
  EXPECT_GE(kinds.size(), 6);
}

TEST(FuzzTest, Onnx) {
  std::set<std::string> models;
  for (const std::string& folder :
       {std::string("tests/cases"), Variable("BRAID_FUZZ_MODELS", "tests/cases")}) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
      if (entry.path().extension() == ".onnx" && entry.file_size() <= kLargestFile / 4) {
        models.insert(Contents(entry.path()));
      }
    }
  }
  Fuzz({models.begin(), models.end()}, MutateModel, [&](const std::string& bytes) -> Status {
    BRAID_ASSIGN_OR_RETURN(const Graph graph, ParseOnnx(bytes));
    EXPECT_NE(graph.ToText(), "");
    BRAID_RETURN_IF_ERROR(graph.Infer().status());
    Random random(bytes.size());
    ShapeMap shapes;
    for (const ValueInfo& input : graph.inputs()) {
      std::vector<int64_t>& shape = shapes[input.name];
      for (const Dimension& dim : input.shape.value_or(std::vector<Dimension>(random.Below(5)))) {
        shape.push_back(dim.extent().value_or(random.Number()));
      }
    }
    const Status bound = graph.Infer(shapes).status();
    return bound.code() == StatusCode::kInternal ? bound : Status();
  });
}

TEST(FuzzTest, Npy) {
  const std::string path = fixtures::NewFolder() / "seed.npy";
  std::vector<std::string> seeds;
  for (DType dtype : {kFloat16, kFloat64, kBool, kInt32}) {
    for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {5}, {2, 0}, {2, 3, 2}}) {
      ASSERT_TRUE(cli::SaveNpy(path, *cli::RandomTensor(dtype, shape, "seed")).ok());
      std::string bytes = seeds.emplace_back(Contents(path));
      seeds.push_back(bytes.replace(bytes.find("False"), 5, "True "));
      seeds.push_back(bytes.replace(bytes.find_first_of("<|"), 1, ">"));
      seeds.push_back(bytes.replace(6, 1, "\3").insert(10, 2, '\0'));
    }
  }
  Fuzz(seeds, MutateBytes, [](const std::string& bytes) -> Status {
    BRAID_ASSIGN_OR_RETURN(const Tensor tensor, cli::ParseNpy(bytes));
    EXPECT_LT(tensor.bytes(), std::ssize(bytes));
    const Status converted =
        cli::Convert(tensor, bytes.size() % 2 == 0 ? kInt8 : kBFloat16).status();
    EXPECT_TRUE(converted.ok() || converted.message().ends_with("does not fit")) << converted;
    return {};
  });
}

TEST(FuzzTest, Plan) {
  GraphBuilder g;
  const Value x = g.Input("x", kFloat32, {4, 8});
  g.Output("y", g.Softmax(g.Concat({g.Tanh(x), g.Sigmoid(x), g.Softmax(x)}, 1)));
  const Session session = *Session::Create(*g.Build(), {.devices = "cpu", .streams = 3});
  Fuzz({Contents("tests/plan/plan_v1.json"), Contents("tests/plan/plan_v1_ranks.json"),
        session.PlanForShapes({})->ToJson()},
       MutateJson, [](const std::string& text) { return VerifyPlan(text); });
}

TEST(FuzzTest, Tuning) {
  Fuzz({Contents("tests/tuning/tuning_v1.json")}, MutateJson,
       [](const std::string& text) -> Status {
         BRAID_ASSIGN_OR_RETURN(const auto entries, engine::ToPublic(engine::ParseTuning(text)));
         const auto again = engine::ParseTuning(engine::FormatTuning(entries));
         EXPECT_TRUE(again.ok() && *again == entries) << again.status();
         return {};
       });
}

TEST(FuzzTest, Checkpoint) {
  // Mostly with the size and the checksum put right, which would otherwise refuse all.
  const auto mutate = [](std::string bytes, const std::string& other, Random& random) {
    bytes = MutateBytes(std::move(bytes), other, random);
    const uint64_t size = bytes.size();
    if (size < 32 || random.OneIn(20)) return bytes;
    bytes.replace(16, 8, reinterpret_cast<const char*>(&size), 8);
    const uint64_t sum = static_cast<uint32_t>(absl::ComputeCrc32c(bytes.substr(0, size - 8)));
    return bytes.replace(size - 8, 8, reinterpret_cast<const char*>(&sum), 8);
  };
  Fuzz({Contents("tests/training/checkpoint_v1.bin")}, mutate, [](const std::string& bytes) {
    return engine::ToPublic(engine::ParseCheckpoint(bytes).status());
  });
}

}  // namespace
}  // namespace braid::fuzz
