#include <map>

#include "tests/cli/fixture.h"

namespace braid::fixtures {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

TEST_F(CommandTest, TuneWritesAFileThatTheOtherCommandsRead) {
  const Outcome tuned = Braid("tune forked.onnx --tuning t.json --budget 2 --json");
  ASSERT_EQ(tuned.status, 0) << tuned.err;
  EXPECT_THAT(tuned.err, StartsWith("tuning: trial 1 of "));
  const Json report = Json::parse(tuned.out);
  EXPECT_GE(report.at("speedup"), 1);
  EXPECT_GE(report.at("trials"), 1);
  EXPECT_THAT(Output("tune small.onnx --input x=x.npy --tuning t.json"), HasSubstr("t.json"));
  EXPECT_EQ(Json::parse(Contents(folder_ / "t.json")).at("entries").size(), 2);
  for (const std::string out : {"a", "b"}) {
    EXPECT_EQ(Braid("run forked.onnx --tuning t.json --out " + out).err, "");
  }
  EXPECT_EQ(Floats("a/output_0.npy"), Floats("b/output_0.npy"));

  Put(folder_ / "t.json", "{");
  const Outcome warned = Braid("run forked.onnx --tuning t.json");
  EXPECT_EQ(warned.status, 0);
  EXPECT_EQ(warned.out, Output("run forked.onnx"));
  EXPECT_THAT(warned.err, HasSubstr("warning: tuning file t.json: the file is damaged"));
  ExpectError(1, "tune forked.onnx --tuning t.json", "left as it is");
  ExpectError(1, "tune forked.onnx --tuning absent/t.json", "cannot write");
  ExpectError(2, "tune forked.onnx", "--tuning");
  ExpectError(2, "tune forked.onnx --tuning u.json --budget -1", "--budget");
}

TEST_F(CommandTest, PrecisionKeepsOutputsFloat32) {
  for (const std::string type : {"fp32", "tf32", "fp16", "bf16"}) {
    EXPECT_EQ(JsonOutput("run forked.onnx --precision " + type).at("outputs")[0].at("dtype"),
              "float32");
  }
  ExpectError(2, "run forked.onnx --precision fp8",
              "expected fp32, tf32, fp16, bf16, int8 or int4");
}

TEST_F(CommandTest, RunPrintsAndWritesOutputsInOrder) {
  EXPECT_EQ(Output("run --input x=x.npy small.onnx --device cpu --keep sum --out 'a b/é'"),
            "y    float32  [1, 2]  11, -2\n"
            "sum  float32  [1, 2]  11, -4\n");
  EXPECT_THAT(Floats("a b/é/output_0.npy"), ElementsAre(11, -2));
  EXPECT_THAT(Floats("a b/é/output_1.npy"), ElementsAre(11, -4));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_ / "a b/é"), {}), 2);
}

TEST_F(CommandTest, RunOverridesADefaultFromAProtobufFile) {
  Put(folder_ / "w.pb", TensorBytes("float[2] {0, 8}"));
  EXPECT_EQ(JsonOutput("run small.onnx --device cpu --input x=x.npy --input w=w.pb"),
            Json::parse(R"({"outputs": [{"name": "y", "dtype": "float32", "shape": [1, 2],
                                         "min": 1, "max": 3, "mean": 2, "nans": 0}]})"));
}

TEST_F(CommandTest, GeneratedInputsRepeat) {
  const std::string run = "run small.onnx --device cpu --shape x=50x2";
  EXPECT_THAT(Output(run), StartsWith("y  float32  [50, 2]  min "));
  EXPECT_EQ(Output(run), Output(run));
}

TEST_F(CommandTest, FailuresSayWhatToDoAndWriteNothing) {
  Save("bytes.npy", *Tensor::FromValues<uint8_t>({1, 2}, {1, 2}));
  Put(folder_ / "cut.onnx", small_.substr(0, small_.size() / 2));
  const std::string run = "run small.onnx --device cpu --json --out results ";
  ExpectError(1, run,
              "input \"x\" has no fixed shape [batch, 2]: pass --input x=FILE or --shape x=1x2");
  ExpectError(1, run + "--shape z=1", "no input \"z\": its inputs are [\"x\"]");
  ExpectError(1, run + "--shape x=1x3", "input \"x\" has shape [1, 3], but must be [batch, 2]");
  ExpectError(1, run + "--shape x=99999999999999x2", "input \"x\": ");
  ExpectError(1, run + "--input x=absent.npy", "input \"x\": absent.npy: no such file");
  ExpectError(1, run + "--input x=bytes.npy", "must be float32, but bytes.npy holds uint8");
  ExpectError(1, run + "--input x=x.npy --keep nothing", "\"nothing\"");
  ExpectError(1, "run absent.onnx", "absent.onnx: no such file");
  ExpectError(1, "run cut.onnx", "truncated");
  ExpectError(1, "run forked.onnx --device cuda:99", "cuda:99");
  ExpectError(1, "run forked.onnx --device cpu --out x.npy", "x.npy: cannot make the folder");
  ExpectError(1, "infer small.onnx >/dev/full", "cannot write to standard output");
  EXPECT_FALSE(fs::exists(folder_ / "results"));
}

TEST_F(CommandTest, TheSuggestedShapesWorkTogether) {
  Put(folder_ / "m.onnx", ModelBytes("(float[n, k] a, float[k, 2] b) => (y) { y = MatMul(a, b) }"));
  ExpectError(1, "run m.onnx", "--shape a=1x128\n");
  ExpectError(1, "run m.onnx", "--shape b=128x2\n");
  EXPECT_THAT(Output("run m.onnx --device cpu --shape a=1x128 --shape b=128x2"),
              StartsWith("y  float32  [1, 2]"));
}

TEST_F(CommandTest, BadUsageExitsWithTwo) {
  ExpectError(2, "", "bench");
  ExpectError(2, "walk", "walk");
  ExpectError(2, "run", "MODEL is required\nSee `braid run --help`");
  ExpectError(2, "check", "DIR is required");
  ExpectError(2, "run small.onnx --fast", "--fast");
  ExpectError(2, "run small.onnx --input x.npy", "x=x.npy");
  ExpectError(2, "run small.onnx --shape x=1xtwo", "is not a shape");
  ExpectError(2, "run small.onnx --shape x=1x2 --input x=x.npy", "given twice");
  ExpectError(2, "run small.onnx --streams 0", "--streams");
  ExpectError(2, "run small.onnx --streams 65", "from 1 to 64");
  ExpectError(2, "run small.onnx --threads many", "--threads");
  ExpectError(2, "run small.onnx --memory-limit lots", "512MiB");
  ExpectError(2, "run small.onnx --parallel experts", "data, tensor or pipeline");
  ExpectError(2, "run small.onnx --timeout 0", "seconds above 0");
  ExpectError(2, "plan small.onnx --ranks 65", "from 1 to 64");
  ExpectError(2, "plan small.onnx --ranks 2 --link fast", "400GB/s");
  ExpectError(2, "plan small.onnx --link 1GB/s", "--ranks");
  ExpectError(2, "check . --rtol nan", "--rtol");
  ExpectError(2, "plan small.onnx --json --dot", "excludes");
  ExpectError(2, "bench --shape x=1", "MODEL");
  ExpectError(2, "bench ''", "empty");
}

TEST_F(CommandTest, EveryCommandHasHelpWithAnExample) {
  for (const std::string name :
       {"run", "bench", "check", "infer", "plan", "tune", "verify", "devices"}) {
    EXPECT_THAT(Output("--help"), HasSubstr(name));
    EXPECT_THAT(Output(name + " --help"), HasSubstr("Example: braid "));
  }
}

TEST_F(CommandTest, CheckReportsEachFolder) {
  AddDataSet("good", 0, "float[1, 2] {1, -5}", "float[1, 2] {11, -2}");
  AddDataSet("good", 1, "float[2, 2] {0, 0, 1, 1}", "float[2, 2] {10, 1, 11, 2}");
  AddDataSet("off", 2, "float[1, 2] {0, 0}", "float[1, 2] {10, 1.25}");
  AddDataSet("off", 10, "float[1, 2] {0, 0}", "float[1, 2] {10.25, 1}");
  AddDataSet("unfinished", 0, "float[1, 2] {0, 0}", "float {0}");
  fs::remove(folder_ / "unfinished/test_data_set_0/output_0.pb");
  Put(folder_ / "bare/model.onnx", small_);

  const Outcome outcome = Braid("check off good/ --device cpu unfinished bare absent");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_EQ(outcome.out,
            "FAIL off: test_data_set_2: output \"y\": 1 of 2 elements wrong, the worst at [0, 1]: "
            "got 1, expected 1.25\n"
            "PASS good\n"
            "FAIL unfinished: test_data_set_0: found 0 output files, but the model has 1 output\n"
            "FAIL bare: there is no test_data_set_N folder beside model.onnx\n"
            "FAIL absent: absent/model.onnx: no such file\n"
            "1 passed, 4 failed\n");
  EXPECT_THAT(Output("check good off --device cpu --atol 0.25"), EndsWith("2 passed, 0 failed\n"));
  EXPECT_EQ(JsonOutput("check off --device cpu --rtol 0.25"),
            Json::parse(R"({"cases": [{"name": "off", "ok": true, "reason": null}],
                            "passed": 1, "failed": 0})"));
}

TEST_F(CommandTest, InferGivesShapesAndSettledAttributes) {
  Put(folder_ / "m.onnx", ModelBytes(R"((float[2, seq, ?] x, int64[] any) => (y) {
      joined = Concat<axis = -2>(x, x)
      y = LeakyRelu(joined)
    })"));
  const Json inference = JsonOutput("infer m.onnx");
  EXPECT_EQ(inference["values"], Json::parse(R"([
      {"name": "x", "dtype": "float32", "shape": [2, "seq", null]},
      {"name": "any", "dtype": "int64", "shape": null},
      {"name": "joined", "dtype": "float32", "shape": [2, "2*seq", null]},
      {"name": "y", "dtype": "float32", "shape": [2, "2*seq", null]}])"));
  EXPECT_EQ(inference["nodes"], Json::parse(R"([
      {"name": "joined", "op": "Concat", "inputs": ["x", "x"], "outputs": ["joined"],
       "attributes": {"axis": 1}},
      {"name": "y", "op": "LeakyRelu", "inputs": ["joined"], "outputs": ["y"],
       "attributes": {"alpha": 0.01}}])"));
  EXPECT_THAT(Output("infer m.onnx --shape x=2x5x3"), HasSubstr("y       float32  [2, 10, 3]\n"));
  EXPECT_THAT(Output("infer small.onnx --input x=x.npy"), HasSubstr("y    float32  [1, 2]\n"));
  ExpectError(1, "infer small.onnx --shape w=3", "must be [2] like its default");
}

TEST_F(CommandTest, VerifyAcceptsAPlanAndRejectsItWithoutItsWaits) {
  Json plan = JsonOutput("plan forked.onnx --device cpu --streams 2");
  EXPECT_EQ(plan["version"], 1);
  Put(folder_ / "plan.json", plan.dump());
  EXPECT_EQ(Output("verify plan.json"), "plan.json: no race, no deadlock\n");
  EXPECT_EQ(JsonOutput("verify plan.json")["ok"], true);

  for (Json& step : plan["steps"]) step["waits"] = Json::array();
  Put(folder_ / "racy.json", plan.dump());
  ExpectError(1, "verify racy.json", "step ");
  EXPECT_EQ(Json::parse(Braid("verify racy.json --json").out)["ok"], false);
  ExpectError(1, "verify small.onnx", "small.onnx: ");
}

TEST_F(CommandTest, PlanPrintsTextAndDot) {
  EXPECT_THAT(Output("plan small.onnx --device cpu --input x=x.npy"), HasSubstr("FusedPointwise"));
  EXPECT_THAT(Output("plan small.onnx --device cpu --shape x=4x2 --dot"), StartsWith("digraph"));
  ExpectError(1, "plan small.onnx --device cpu", "--shape x=1x2");
}

TEST_F(CommandTest, BenchProfilesOperatorsStreamsAndCommunication) {
  const Json profile =
      JsonOutput("bench forked.onnx --device cpu --streams 2 --runs 3 --profile").at("profile");
  EXPECT_EQ(profile.at("runs"), 3);
  std::map<std::string, int> steps;
  for (const Json& op : profile.at("operators")) steps[op.at("op")] = op.at("steps");
  std::map<std::string, int> planned;
  const Json plan = JsonOutput("plan forked.onnx --device cpu --streams 2");
  for (const Json& step : plan.at("steps")) ++planned[step.at("op")];
  EXPECT_EQ(steps, planned);
  EXPECT_EQ(profile.at("streams").size(), 2);
  EXPECT_EQ(profile.at("communication_ms"), 0);
  EXPECT_THAT(
      Output(
          "bench small.onnx --shape x=4x2 --device cpu:0,cpu:1 --parallel data --runs 2 --profile"),
      HasSubstr("was hidden behind compute"));
}

TEST_F(CommandTest, BenchProfilesNodesAndSaysWhatIsFused) {
  Put(folder_ / "fused.onnx", ModelBytes(R"((float[8, 8] x, float[8] bias) => (y) {
      a = MatMul(x, x) b = Add(a, bias) c = Relu(b)
      d = Softmax(c)
      e = Neg(d) y = Exp(e)
    })"));
  const std::string bench = "bench fused.onnx --device cpu --runs 3 --profile";
  const Json profile = JsonOutput(bench).at("profile");
  std::map<std::string, std::string> holds;
  double previous_ms = profile.at("nodes").at(0).at("ms");
  for (const Json& node : profile.at("nodes")) {
    holds[node.at("op")] = node.at("holds");
    EXPECT_EQ(node.at("steps"), 1);
    EXPECT_LE(node.at("ms"), previous_ms);
    previous_ms = node.at("ms");
  }
  EXPECT_EQ(holds, (std::map<std::string, std::string>{{"FusedMatMul", "MatMul + bias + Relu"},
                                                       {"Softmax", ""},
                                                       {"FusedPointwise", "Neg + Exp"}}));
  EXPECT_THAT(Output(bench), HasSubstr(R"(node "y" (FusedPointwise) on [8, 8]: Neg + Exp)"));
}

TEST_F(CommandTest, ParallelSplitsOverTheListedDevices) {
  const std::string run = "run small.onnx --shape x=5x2 --device ";
  EXPECT_EQ(JsonOutput(run + "cpu:0,cpu:1 --parallel data"), JsonOutput(run + "cpu"));
  ExpectError(1, run + "cpu:0,cpu:1", "--parallel");
  ExpectError(1, run + "cpu:0,cpu:0 --parallel data", "listed twice");
  ExpectError(1, "run forked.onnx --device cpu:0,cpu:1 --parallel data", "(MatMul): cannot split");
  EXPECT_EQ(
      JsonOutput(
          "bench small.onnx --shape x=5x2 --device cpu:0,cpu:1 --parallel data --runs 2")["ranks"],
      2);
}

TEST_F(CommandTest, PlanPredictsForRanksThatDoNotExist) {
  const std::string plan =
      "plan small.onnx --shape x=640x2 --device cpu --parallel data --ranks 64 --link ";
  EXPECT_THAT(Output(plan + "400GB/s"), HasSubstr("predicted time on 64 ranks"));
  const Json slow = JsonOutput(plan + "1MB/s");
  EXPECT_GT(slow["predicted_ms"], JsonOutput(plan + "1GB/s")["predicted_ms"]);
  EXPECT_EQ(slow["predicted_ms"], JsonOutput(plan + "8Mbit/s")["predicted_ms"]);
  Put(folder_ / "whole.json", slow.dump());
  EXPECT_THAT(Output("verify whole.json"), HasSubstr("no deadlock"));
  Json spoiled = slow;
  for (Json& step : spoiled["steps"]) {
    if (step["op"] == "AllGather" && step["stream"] == spoiled["streams"].back()["id"])
      step["collective"]["dtype"] = "int32";
  }
  Put(folder_ / "spoiled.json", spoiled.dump());
  ExpectError(1, "verify spoiled.json", "mismatch");
}

TEST_F(CommandTest, BenchTimesCollectives) {
  const Json report = JsonOutput("bench --collectives --device cpu:0,cpu:1,cpu:2 --runs 1");
  const Json& first = report["collectives"].at(0);
  EXPECT_EQ(first["collective"], "AllReduce");
  EXPECT_NEAR(
      first["bus_gb_per_second"].get<double>() / first["algorithm_gb_per_second"].get<double>(),
      4.0 / 3, 1e-9);
  ExpectError(1, "bench --collectives --device cpu", "at least two ranks");
}

TEST_F(CommandTest, AMemoryLimitCapsTheArena) {
  const std::string bench = "bench forked.onnx --device cpu --runs 1 --streams ";
  const int64_t serial = JsonOutput(bench + "1")["arena_bytes"];
  EXPECT_GT(serial, 0);
  EXPECT_LE(JsonOutput(bench + "4 --memory-limit " + std::to_string(serial))["arena_bytes"],
            serial);
  ExpectError(1, bench + "4 --memory-limit 1KiB", "limit");
}

TEST_F(CommandTest, ATraceHasALaneForEachStream) {
  for (const std::string command : {"run", "bench --runs 1"}) {
    fs::remove(folder_ / "trace.json");
    Output(command + " forked.onnx --device cpu --streams 2 --trace trace.json");
    EXPECT_EQ(TracedLanes("trace.json"), 2U) << command;
  }
}

TEST_F(CommandTest, BenchTimesAModel) {
  const Json alone = JsonOutput("bench forked.onnx --device cpu --threads 1 --streams 2 --runs 7");
  EXPECT_EQ(alone["runs"], 7);
  EXPECT_EQ(alone["streams"], 2);
  EXPECT_LE(alone["min_ms"], alone["median_ms"]);
  EXPECT_LE(alone["median_ms"], alone["p90_ms"]);
  EXPECT_LE(alone["p90_ms"], alone["p99_ms"]);
  for (const char* key : {"min_ms", "load_ms", "first_run_ms", "arena_bytes", "peak_rss_bytes"}) {
    EXPECT_GT(alone.at(key), 0) << key;
  }
  EXPECT_FALSE(alone.contains("runs_per_second"));

  const std::string shared =
      "bench small.onnx --device cpu --shape x=8x2 --runs 50 --concurrency 6";
  EXPECT_EQ(JsonOutput(shared)["runs"], 50);
  EXPECT_GT(JsonOutput(shared).at("runs_per_second"), 0);
  EXPECT_THAT(Output(shared), StartsWith("50 runs on cpu:0, 1 stream, 6 callers\nmedian"));
}

TEST_F(CommandTest, BareBenchComparesTheBuiltInGraphs) {
  const Json bench = JsonOutput("bench --device cpu --runs 2 --trace trace.json");
  EXPECT_EQ(TracedLanes("trace.json"), 4U);
  std::vector<std::string> names;
  for (const Json& graph : bench["graphs"]) {
    names.push_back(graph["name"]);
    SCOPED_TRACE(names.back());
    EXPECT_EQ(graph["agree"], true);
    EXPECT_EQ(graph["one_stream"]["streams"], 1);
    EXPECT_EQ(graph["one_stream"]["runs"], 2);
    EXPECT_GT(graph["several_streams"]["streams"], 1);
    EXPECT_GT(graph["speedup"], 0);
    EXPECT_GT(graph["concurrent"]["own_streams_runs_per_second"], 0);
  }
  EXPECT_THAT(names, ElementsAre("attention", "ranking", "matmuls"));
}

TEST_F(CommandTest, DevicesListsTheCpu) {
  EXPECT_THAT(Output("devices"), HasSubstr("cpu:0"));
  const Json devices = JsonOutput("devices").at("devices");
  std::vector<std::string> available;
  for (const Json& device : devices) {
    EXPECT_NE(device["description"], "");
    if (device["available"]) available.push_back(device["name"]);
  }
  EXPECT_THAT(available, testing::Contains("cpu:0"));
}

TEST_F(CommandTest, GradWritesAFileForEachFloatingPointInitializer) {
  Put(folder_ / "loss.onnx", ModelBytes(R"((float[1, 2] x) => (loss)
      <float[2] w = {2, 3}, int64[1] k = {1}, float[1] b = {4}> {
        p = Mul(x, w) q = Add(p, b) loss = ReduceSum(q, k) })"));
  EXPECT_THAT(Output("run loss.onnx --input x=x.npy --grad loss --out o"), HasSubstr("grad/w"));
  EXPECT_THAT(Floats("o/output_0.npy"), ElementsAre(-5));
  EXPECT_THAT(Floats("o/grad_0.npy"), ElementsAre(1, -5));
  EXPECT_THAT(Floats("o/grad_1.npy"), ElementsAre(2));
  EXPECT_FALSE(fs::exists(folder_ / "o/output_1.npy"));
  EXPECT_EQ(Braid("bench loss.onnx --grad loss --runs 2").status, 0);
  const Outcome wrong = Braid("run loss.onnx --grad lost");
  EXPECT_EQ(wrong.status, 1);
  EXPECT_THAT(wrong.err, HasSubstr("no output \"lost\""));
}

}  // namespace
}  // namespace braid::fixtures
