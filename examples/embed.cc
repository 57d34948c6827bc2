// Runs a BERT-like encoder on some tokens, and prints the start of the first one's embedding.
//
//   embed model.onnx 101 7592 2088 102

#include <braid/braid.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <vector>

braid::Status Embed(const std::string& path, const std::vector<int64_t>& tokens) {
  BRAID_ASSIGN_OR_RETURN(auto graph, braid::LoadOnnx(path));
  BRAID_ASSIGN_OR_RETURN(auto session, braid::Session::Create(graph));
  braid::TensorMap inputs;
  for (const braid::ValueInfo& input : session.inputs()) {
    const std::vector<int64_t> filler(tokens.size(), input.name == "attention_mask" ? 1 : 0);
    BRAID_ASSIGN_OR_RETURN(auto tensor,
                           braid::Tensor::FromValues({1, std::ssize(tokens)},
                                                     input.name == "input_ids" ? tokens : filler));
    inputs.Set(input.name, tensor);
  }
  BRAID_ASSIGN_OR_RETURN(auto outputs, session.Run(inputs));
  const auto embedding = outputs[0].values<float>();
  for (size_t i = 0; i < embedding.size() && i < 4; ++i) std::cout << embedding[i] << '\n';
  return {};
}

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: embed MODEL TOKEN...\n";
    return 2;
  }
  std::vector<int64_t> tokens;
  for (int i = 2; i < argc; ++i) tokens.push_back(std::strtoll(argv[i], nullptr, 10));
  const braid::Status status = Embed(argv[1], tokens);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
