// Trains a small CNN on 8x8 images of digits, and saves it for inference:
//
//   train digits.csv model.onnx [DEVICES]
//
// Each line of the file holds 64 pixels from 0 to 16 and then the digit, as in scikit-learn's
// digits.csv. DEVICES may be a list, such as cpu:0,cpu:1, and the program may run under mpiexec.

#include <braid/braid.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <random>
#include <span>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr int kEpochs = 20;
constexpr size_t kBatch = 64;

struct Digit {
  std::vector<float> pixels;
  int64_t label = 0;
};

braid::StatusOr<std::vector<Digit>> Read(const std::string& path) {
  std::vector<Digit> digits;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream numbers(line);
    Digit& digit = digits.emplace_back(std::vector<float>(64));
    for (float& pixel : digit.pixels) numbers >> pixel;
    if (!(numbers >> digit.label)) break;
    if (file.peek() == EOF && digits.size() >= 5) return digits;
  }
  return braid::Status(braid::StatusCode::kInvalidArgument, path + " is not a table of digits");
}

braid::StatusOr<braid::TensorMap> Batch(std::span<const Digit> digits) {
  std::vector<float> pixels;
  std::vector<int64_t> labels;
  for (const Digit& digit : digits) {
    pixels.insert(pixels.end(), digit.pixels.begin(), digit.pixels.end());
    labels.push_back(digit.label);
  }
  const int64_t rows = std::ssize(digits);
  BRAID_ASSIGN_OR_RETURN(auto images, braid::Tensor::FromValues({rows, 1, 8, 8}, pixels));
  BRAID_ASSIGN_OR_RETURN(auto answers, braid::Tensor::FromValues({rows}, labels));
  return braid::TensorMap{{"image", images}, {"label", answers}};
}

braid::StatusOr<braid::Graph> Network(std::mt19937& random) {
  braid::GraphBuilder g;
  const auto layer = [&](const std::string& name, const char* op, braid::Value x,
                         const std::vector<int64_t>& shape, const braid::Attributes& attributes) {
    const braid::Tensor weights = braid::Tensor::Allocate(braid::kFloat32, shape).value();
    const float inputs = static_cast<float>(weights.size()) / static_cast<float>(shape[0]);
    std::normal_distribution<float> normal(0, std::sqrt(2 / inputs));
    for (float& weight : weights.values<float>()) weight = normal(random);
    const auto zeros = braid::Tensor::FromValues({shape[0]}, std::vector<float>(shape[0])).value();
    return g.Op(op, {x, g.Weight(name + ".weight", weights), g.Weight(name + ".bias", zeros)},
                attributes);
  };
  const braid::Attributes padded = {{"pads", std::vector<int64_t>(4, 1)}};
  const std::vector<int64_t> halves = {2, 2};
  auto x = g.Div(g.Input("image", braid::kFloat32, {"batch", 1, 8, 8}), g.Scalar(16));
  x = g.Relu(layer("conv1", "Conv", x, {16, 1, 3, 3}, padded));
  x = g.Relu(layer("conv2", "Conv", x, {32, 16, 3, 3}, padded));
  x = g.Op("Flatten", {g.Op("MaxPool", {x}, {{"kernel_shape", halves}, {"strides", halves}})});
  const auto logits = layer("dense", "Gemm", x, {10, 512}, {{"transB", 1}});
  g.Output("digit", g.Op("ArgMax", {logits}, {{"axis", 1}, {"keepdims", 0}}));
  g.Output("loss",
           g.Op("SoftmaxCrossEntropyLoss", {logits, g.Input("label", braid::kInt64, {"batch"})}));
  return g.Build();
}

braid::StatusOr<double> Accuracy(const braid::Graph& model, const std::vector<Digit>& digits) {
  BRAID_ASSIGN_OR_RETURN(auto session, braid::Session::Create(model));
  BRAID_ASSIGN_OR_RETURN(auto batch, Batch(digits));
  BRAID_ASSIGN_OR_RETURN(auto outputs, session.Run({{"image", batch["image"]}}));
  double right = 0;
  for (size_t i = 0; i < digits.size(); ++i) {
    right += outputs["digit"].values<int64_t>()[i] == digits[i].label ? 1 : 0;
  }
  return right / static_cast<double>(digits.size());
}

braid::Status Train(const std::string& table, const std::string& out, const std::string& devices) {
  BRAID_ASSIGN_OR_RETURN(auto digits, Read(table));
  // Every process draws the same numbers, so all have the same weights and batches.
  std::mt19937 random(1);
  std::ranges::shuffle(digits, random);
  const std::vector<Digit> held_out(digits.end() - std::ssize(digits) / 5, digits.end());
  digits.resize(digits.size() - held_out.size());

  BRAID_ASSIGN_OR_RETURN(auto graph, Network(random));
  BRAID_ASSIGN_OR_RETURN(auto trainer,
                         braid::Trainer::Create(graph, {.session = {.devices = devices}}));
  const bool prints = trainer.rank() == 0;
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    BRAID_RETURN_IF_ERROR(trainer.SetLearningRate(3e-3 * (kEpochs - epoch) / kEpochs));
    std::ranges::shuffle(digits, random);
    for (std::span<const Digit> rest = digits; !rest.empty();) {
      const size_t rows = std::min(kBatch, rest.size());
      BRAID_ASSIGN_OR_RETURN(auto batch, Batch(rest.first(rows)));
      BRAID_ASSIGN_OR_RETURN(auto step, trainer.Step(batch));
      rest = rest.subspan(rows);
      if (prints && (epoch == 0 || rest.empty())) {
        std::printf("epoch %2d  step %3ld  loss %.6f\n", epoch + 1, trainer.steps(), step.loss);
      }
    }
  }
  BRAID_ASSIGN_OR_RETURN(auto model, trainer.Trained({"digit"}));
  if (!prints) return {};
  BRAID_ASSIGN_OR_RETURN(double accuracy, Accuracy(model, held_out));
  std::printf("%.1f%% of %zu held-out digits are right\n", 100 * accuracy, held_out.size());
  return braid::SaveOnnx(model, out);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    std::fputs("usage: train DIGITS.csv MODEL.onnx [DEVICES]\n", stderr);
    return 2;
  }
  const braid::Status status = Train(argv[1], argv[2], argc == 4 ? argv[3] : "");
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.message().c_str());
  return status.ok() ? 0 : 1;
}
