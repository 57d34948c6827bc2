// Uses abseil and protobuf beside Braid, which has other versions of both inside.

#include <absl/container/flat_hash_map.h>
#include <absl/status/status.h>
#include <absl/strings/str_cat.h>
#include <braid/braid.h>
#include <google/protobuf/struct.pb.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  google::protobuf::Struct written;
  const braid::Graph graph = braid::LoadOnnx(argv[1]).value();
  const braid::Session session = braid::Session::Create(graph).value();
  for (const braid::ValueInfo& input : session.inputs()) {
    (*written.mutable_fields())[input.name].set_string_value(input.ShapeText());
  }
  google::protobuf::Struct read;
  if (!read.ParseFromString(written.SerializeAsString())) return 1;
  absl::flat_hash_map<std::string, std::string> shapes;
  for (const auto& [name, value] : read.fields()) shapes[name] = value.string_value();
  std::cout << absl::NotFoundError(absl::StrCat(shapes.size(), " ", shapes["input_ids"])) << '\n'
            << "protobuf " << GOOGLE_PROTOBUF_VERSION << '\n';
  return 0;
}
