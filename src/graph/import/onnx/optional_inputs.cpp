// In ONNX, an input that also has an initializer is optional.
#include <fmt/core.h>

#include <memory_resource>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/import/onnx/source.hpp"

namespace serrate::graph::onnx {
namespace {

// Takes the inputs that have an initializer out of the source's list.
std::vector<SourcePort> take_optional_inputs(Source& source) {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<std::string_view, bool> is_taken(source.constants.size(), &memory);
  for (const auto& constant : source.constants) is_taken[constant.first] = false;
  std::vector<SourcePort> required, optional;
  for (SourcePort& port : source.inputs) {
    if (const auto found = is_taken.find(port.name); found == is_taken.end()) {
      required.push_back(std::move(port));
    } else if (!std::exchange(found->second, true)) {
      optional.push_back(std::move(port));
    }
  }
  source.inputs = std::move(required);
  return optional;
}

Type declared_type(const SourcePort& port) {
  Type type{port.dtype, {}};
  for (const SourceSize& size : port.shape) {
    const auto* fixed = std::get_if<int64_t>(&size);
    type.shape.push_back(fixed ? Dim(*fixed) : Dim::symbol(0, std::get<std::string>(size), false));
  }
  return type;
}

Graph import_with_inputs(Source source, const std::vector<SourcePort>& optional, const Imported::Given& given) {
  std::unordered_set<std::string_view> names;
  for (const size_t place : given) {
    source.inputs.push_back(optional[place]);
    names.insert(optional[place].name);
  }
  std::erase_if(source.constants, [&](const auto& constant) { return names.contains(constant.first); });
  source.origin = fmt::format("with a value for '{}'{}, the model", optional[given[0]].name,
                              given.size() > 1 ? fmt::format(" and {} more", given.size() - 1) : "");
  return import_graph(source);
}

}  // namespace

Imported import_model(Source source) {
  std::vector<SourcePort> optional = take_optional_inputs(source);
  Imported imported{import_graph(source)};
  if (optional.empty()) return imported;
  for (const SourcePort& port : optional) imported.optional_inputs.push_back({port.name, declared_type(port)});
  imported.with_inputs = std::bind_front(import_with_inputs, std::move(source), std::move(optional));
  return imported;
}

}  // namespace serrate::graph::onnx
