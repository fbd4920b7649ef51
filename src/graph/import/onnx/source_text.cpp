#include "graph/import/onnx/source_text.hpp"

#include <charconv>
#include <cstring>

#include "core/require.hpp"

namespace serrate::graph::onnx {
namespace {

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

// Splits at the commas that are outside brackets.
std::vector<std::string> items_of(std::string_view list) {
  std::vector<std::string> items;
  if (trimmed(list).empty()) return items;
  int depth = 0;
  for (size_t start = 0, end = 0; end <= list.size(); ++end) {
    if (end == list.size() || (list[end] == ',' && depth == 0)) {
      items.emplace_back(trimmed(list.substr(start, end - start)));
      start = end + 1;
    } else {
      depth += static_cast<int>(list[end] == '[') - static_cast<int>(list[end] == ']');
    }
  }
  require(depth == 0, "the brackets in '{}' do not match", list);
  return items;
}

template <class T>
std::optional<T> number_in(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

SourceAttribute parse_value(std::string_view text) {
  if (const auto integer = number_in<int64_t>(text)) return *integer;
  if (const auto real = number_in<double>(text)) return *real;
  if (!text.starts_with('[') || !text.ends_with(']')) return std::string(text);
  Integers integers;
  std::vector<double> reals;
  for (const std::string& item : items_of(text.substr(1, text.size() - 2))) {
    const auto real = number_in<double>(item);
    require(real.has_value(), "'{}' in the list {} is not a number", item, text);
    reals.push_back(*real);
    if (const auto integer = number_in<int64_t>(item)) integers.push_back(*integer);
  }
  if (integers.size() == reals.size()) return integers;
  return reals;
}

void require_graph_type(DType dtype) {
  require_supported(dtype != DType::kFloat8, "a graph cannot hold the type {}", name_of(dtype));
}

}  // namespace

SourcePort parse_input(const std::string& name, DType dtype, std::string_view shape) {
  require(size_of(dtype) != 0, "dtype is {}; it must be a SERRATE_DTYPE_ value", static_cast<int>(dtype));
  require_graph_type(dtype);
  SourcePort port{name, dtype, {}};
  for (const std::string& item : items_of(shape)) {
    const auto size = number_in<int64_t>(item);
    require(size ? *size >= 0 : !item.empty() && !number_in<double>(item),
            "the shape '{}' holds '{}'; a size is a name, or a whole number that is not negative", shape, item);
    port.shape.push_back(size ? SourceSize(*size) : SourceSize(item));
  }
  require_supported(port.shape.size() <= SERRATE_MAX_RANK, "the shape '{}' has rank {}; the limit is {}", shape,
                    port.shape.size(), SERRATE_MAX_RANK);
  return port;
}

SourceNode parse_node(const std::string& type, std::string_view inputs, std::string_view outputs,
                      std::string_view attributes) {
  SourceNode node{type, {}, {}, items_of(inputs), items_of(outputs), {}};
  require(!node.outputs.empty(), "outputs is empty; a node needs one");
  for (const std::string_view item : items_of(attributes)) {
    const size_t sign = item.find('=');
    require(sign != std::string_view::npos, "the attribute '{}' is not of the form name=value", item);
    const std::string name(trimmed(item.substr(0, sign)));
    require(node.attributes.emplace(name, parse_value(trimmed(item.substr(sign + 1)))).second,
            "the attribute '{}' is given twice", name);
  }
  return node;
}

Constant copy_constant(const Tensor& tensor) {
  tensor.require_present();
  require_graph_type(tensor.dtype());
  require(tensor.raw().device_type != SERRATE_DEVICE_CUDA, "{} is on a GPU; it must be in host memory", tensor.name());
  require(tensor.elements() == 0 || tensor.data() != nullptr, "{} has a null address", tensor.name());
  Constant copy(tensor.dtype(), Integers(tensor.raw().shape, tensor.raw().shape + tensor.rank()));
  const int64_t size = size_of(tensor.dtype()), run = tensor.is_contiguous() ? tensor.elements() : 1;
  for (int64_t i = 0; i < tensor.elements(); i += run) {
    int64_t offset = 0, rest = i;
    for (int axis = tensor.rank(); axis-- > 0; rest /= tensor.size(axis))
      offset += rest % tensor.size(axis) * tensor.stride(axis);
    std::memcpy(static_cast<char*>(copy.mutable_data()) + i * size, static_cast<char*>(tensor.data()) + offset * size,
                run * size);
  }
  return copy;
}

}  // namespace serrate::graph::onnx
