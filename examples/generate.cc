// Continues a prompt of token ids with a decoder that was exported with its KV cache:
//
//   generate MODEL.onnx COUNT PROMPT_ID...

#include <braid/braid.h>

#include <charconv>
#include <cstdint>
#include <iostream>
#include <span>
#include <string_view>
#include <vector>

namespace {

braid::Status Generate(std::span<char*> arguments) {
  braid::Status usage = {braid::StatusCode::kInvalidArgument,
                         "usage: generate MODEL.onnx COUNT PROMPT_ID..."};
  if (arguments.size() < 3) return usage;
  std::vector<int64_t> numbers;
  for (const std::string_view text : arguments.subspan(1)) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), numbers.emplace_back());
    if (error != std::errc() || end != text.end()) return usage;
  }

  BRAID_ASSIGN_OR_RETURN(auto graph, braid::LoadOnnx(arguments[0]));
  BRAID_ASSIGN_OR_RETURN(auto generator, braid::Generator::Create(graph));
  const braid::PendingGeneration pending = generator.Submit({
      .prompt = {numbers.begin() + 1, numbers.end()},
      .max_tokens = numbers[0],
      .on_token = [](int64_t token) { std::cout << token << '\n'
                                                << std::flush; },
  });
  return pending.Wait().status();
}

}  // namespace

int main(int argc, char** argv) {
  const braid::Status status = Generate(std::span(argv, argc).subspan(1));
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
