#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "onnx/onnx_pb.h"
#include "tests/fuzz/mutate.h"

namespace braid::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// A field that is set, or one element of a list.
struct Slot {
  bool in_list() const { return field->is_repeated(); }
  const Reflection& access() const { return *message->GetReflection(); }
  Message* inner() const {
    return in_list() ? access().MutableRepeatedMessage(message, field, index)
                     : access().MutableMessage(message, field);
  }

  Message* message;
  const FieldDescriptor* field;
  int index = 0;
};

void ListSlots(Message& message, std::vector<Slot>& slots) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool is_message = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    int count = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 1;
    // The elements of weights would crowd out all else.
    if (!is_message) count = std::min(count, 8);
    for (int index = 0; index < count; ++index) {
      const Slot slot = {&message, field, index};
      slots.push_back(slot);
      if (is_message) ListSlots(*slot.inner(), slots);
    }
  }
}

float Real(Random& random) {
  constexpr float kOdd[] = {0.5F, 1e-30F, 3e38F, std::numeric_limits<float>::infinity(), NAN};
  return random.OneIn(2) ? random.Pick(kOdd) : static_cast<float>(random.Number());
}

template <class T>
using Setter = void (Reflection::*)(Message*, const FieldDescriptor*, T) const;
template <class T>
using ListSetter = void (Reflection::*)(Message*, const FieldDescriptor*, int, T) const;

template <class T>
void Put(const Slot& slot, bool append, T value, Setter<T> set, ListSetter<T> replace,
         Setter<T> add) {
  if (slot.in_list() && !append) {
    (slot.access().*replace)(slot.message, slot.field, slot.index, std::move(value));
  } else {
    (slot.access().*(slot.in_list() ? add : set))(slot.message, slot.field, std::move(value));
  }
}

// `gift` is of another model, and in the same field if that has one.
void Change(const Slot& slot, const Slot& gift, Random& random) {
  const bool append = slot.in_list() && random.OneIn(3);
  switch (slot.field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT64:
      return Put(slot, append, random.Number(), &Reflection::SetInt64,
                 &Reflection::SetRepeatedInt64, &Reflection::AddInt64);
    case FieldDescriptor::CPPTYPE_INT32:
      return Put(slot, append, static_cast<int32_t>(random.Below(18)), &Reflection::SetInt32,
                 &Reflection::SetRepeatedInt32, &Reflection::AddInt32);
    case FieldDescriptor::CPPTYPE_FLOAT:
      return Put(slot, append, Real(random), &Reflection::SetFloat, &Reflection::SetRepeatedFloat,
                 &Reflection::AddFloat);
    case FieldDescriptor::CPPTYPE_STRING: {
      std::string text;
      if (gift.field == slot.field) {
        text = gift.in_list()
                   ? gift.access().GetRepeatedString(*gift.message, gift.field, gift.index)
                   : gift.access().GetString(*gift.message, gift.field);
      }
      return Put(slot, append, text, &Reflection::SetString, &Reflection::SetRepeatedString,
                 &Reflection::AddString);
    }
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (gift.field != slot.field) return;
      return (append ? slot.access().AddMessage(slot.message, slot.field) : slot.inner())
          ->CopyFrom(*gift.inner());
    default:
      return slot.access().ClearField(slot.message, slot.field);
  }
}

void Remove(const Slot& slot) {
  if (!slot.in_list()) return slot.access().ClearField(slot.message, slot.field);
  const int last = slot.access().FieldSize(*slot.message, slot.field) - 1;
  slot.access().SwapElements(slot.message, slot.field, slot.index, last);
  slot.access().RemoveLast(slot.message, slot.field);
}

// Inference follows the elements of small constants, such as shapes, axes and scales.
void MakeConstant(onnx::GraphProto& graph, int input, Random& random) {
  const onnx::TypeProto::Tensor& type = graph.input(input).type().tensor_type();
  onnx::TensorProto tensor;
  tensor.set_name(graph.input(input).name());
  tensor.set_data_type(type.elem_type());
  int64_t count = 1;
  for (const auto& dim : type.shape().dim()) {
    if (dim.dim_value() < 0 || dim.dim_value() > 64 || count * dim.dim_value() > 64) return;
    count *= dim.dim_value();
    tensor.add_dims(dim.dim_value());
  }
  for (; count > 0; --count) {
    tensor.add_int64_data(random.Number());
    tensor.add_int32_data(static_cast<int32_t>(random.Number()));
    tensor.add_float_data(Real(random));
  }
  graph.mutable_input()->DeleteSubrange(input, 1);
  *graph.add_initializer() = std::move(tensor);
}

}  // namespace

std::string MutateModel(std::string bytes, const std::string& other, Random& random) {
  onnx::ModelProto model;
  onnx::ModelProto donor;
  std::vector<Slot> slots;
  std::vector<Slot> gifts;
  if (model.ParseFromString(bytes)) ListSlots(model, slots);
  if (donor.ParseFromString(other)) ListSlots(donor, gifts);
  if (slots.empty() || gifts.empty() || random.OneIn(20)) {
    return MutateBytes(std::move(bytes), other, random);
  }
  const Slot slot = random.Pick(slots);
  if (const int inputs = model.graph().input_size(); inputs > 0 && random.OneIn(4)) {
    MakeConstant(*model.mutable_graph(), static_cast<int>(random.Below(inputs)), random);
  } else if (auto* dim = dynamic_cast<onnx::TensorShapeProto::Dimension*>(slot.message);
             dim != nullptr && random.OneIn(3)) {
    dim->set_dim_param(std::string(random.Below(3), 'n'));
  } else if (random.OneIn(8)) {
    Remove(slot);
  } else {
    const Slot any = gifts[0];
    std::erase_if(gifts, [&](const Slot& gift) { return gift.field != slot.field; });
    Change(slot, gifts.empty() ? any : random.Pick(gifts), random);
  }
  return model.SerializeAsString();
}

}  // namespace braid::fuzz
