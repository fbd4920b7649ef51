#include "api/graph.hpp"

#include "api/boundary.hpp"
#include "core/utf8.hpp"
#include "graph/import/onnx/source_text.hpp"
#include "serrate/graph.h"

using namespace serrate;
namespace onnx = graph::onnx;

namespace {

// Names come back in a model's texts.
const char* utf8(const char* text, const char* name) {
  const std::string_view view = &deref(text, name);
  require(utf8_prefix_bytes(view) == view.size(), "{} is '{}'; it must be UTF-8 text", name, view);
  return text;
}

template <class Read>
serrate_error* make_graph(const char* entry, serrate_graph** graph, Read read) {
  return guarded(entry, [&] {
    serrate_graph*& result = deref(graph, "graph");
    result = nullptr;
    result = new serrate_graph{read()};
  });
}

}  // namespace

serrate_error* serrate_graph_create(int64_t opset, serrate_graph** graph) {
  return make_graph(__func__, graph, [&] {
    require_supported(opset >= onnx::kFirstOpset, "opset is {}; the oldest supported is {}", opset, onnx::kFirstOpset);
    require_supported(opset <= onnx::kLastOpset, "opset is {}; the newest supported is {}", opset, onnx::kLastOpset);
    onnx::Source source;
    source.opset = opset;
    return source;
  });
}

serrate_error* serrate_graph_load(const char* path, serrate_graph** graph) {
  return make_graph(__func__, graph, [&] { return onnx::read_file(&deref(path, "path")); });
}

serrate_error* serrate_graph_parse(const void* contents, int64_t bytes, serrate_graph** graph) {
  return make_graph(__func__, graph, [&] {
    require(bytes >= 0, "bytes is {}; it must not be negative", bytes);
    require(contents != nullptr || bytes == 0, "contents is null");
    return onnx::read_bytes({static_cast<const char*>(contents), static_cast<size_t>(bytes)});
  });
}

void serrate_graph_destroy(serrate_graph* graph) { delete graph; }

serrate_error* serrate_graph_add_input(serrate_graph* graph, const char* name, int32_t dtype, const char* shape) {
  return guarded(__func__, [&] {
    deref(graph, "graph")
        .source.inputs.push_back(
            onnx::parse_input(utf8(name, "name"), static_cast<DType>(dtype), utf8(shape, "shape")));
  });
}

serrate_error* serrate_graph_add_constant(serrate_graph* graph, const char* name, const serrate_tensor* value) {
  return guarded(__func__, [&] {
    deref(graph, "graph")
        .source.constants.emplace_back(utf8(name, "name"), onnx::copy_constant({deref(value, "value"), "value"}));
  });
}

serrate_error* serrate_graph_add_node(serrate_graph* graph, const char* type, const char* inputs, const char* outputs,
                                      const char* attributes) {
  return guarded(__func__, [&] {
    auto& nodes = deref(graph, "graph").source.nodes;
    require_supported(nodes.size() < onnx::kMaxNodes, "the graph has {} nodes, the limit", nodes.size());
    nodes.push_back(onnx::parse_node(utf8(type, "type"), utf8(inputs, "inputs"), utf8(outputs, "outputs"),
                                     utf8(attributes, "attributes")));
  });
}

serrate_error* serrate_graph_add_output(serrate_graph* graph, const char* name) {
  return guarded(__func__, [&] { deref(graph, "graph").source.outputs.push_back({utf8(name, "name"), {}, {}}); });
}
