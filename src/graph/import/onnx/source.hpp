// A model in ONNX's terms, as a file or the C ABI gives it, before anything but its encoding is checked.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/import/imported.hpp"

namespace serrate::graph::onnx {

// A branch of an If. It has no inputs: the outer values that it reads follow the condition in the node's inputs.
using Subgraph = std::shared_ptr<const struct Source>;

// std::monostate stands for a kind that no supported operator takes, such as the body of a Loop.
using SourceAttribute =
    std::variant<std::monostate, int64_t, double, std::string, Integers, std::vector<double>, Constant, Subgraph>;

struct SourceNode {
  std::string type, domain, name;
  std::vector<std::string> inputs, outputs;  // "" is an absent one.
  std::map<std::string, SourceAttribute, std::less<>> attributes;
};

// A fixed size, or one that each run chooses. Those of one name, unless that is empty, are equal.
using SourceSize = Variant<int64_t, std::string>;

struct SourcePort {
  std::string name;
  DType dtype = DType::kNone;  // An output may leave it open.
  std::vector<SourceSize> shape;
};

struct Source {
  int64_t opset = 0;
  std::vector<SourcePort> inputs, outputs;
  std::vector<std::pair<std::string, Constant>> constants;
  std::vector<SourceNode> nodes;         // In any order.
  std::vector<std::string> unsupported;  // What was left out, to be reported along with the unsupported operators.
  std::string origin;                    // What errors call the file; empty for a graph that was built by calls.
};

inline constexpr int64_t kFirstOpset = 11;
// A later version may give an operator or a field another meaning.
inline constexpr int64_t kLastOpset = 28;
inline constexpr int64_t kLastIrVersion = 14;
inline constexpr size_t kMaxNodes = 1 << 18;
inline constexpr int kMaxDepth = 1 << 15;

// Reads a file, and the external data that it names. Throws if any of them changes meanwhile.
Source read_file(const std::string& path);
// The same for a file's bytes, which are copied. External data is refused.
Source read_bytes(std::string_view bytes);

// Checks the model and lowers it to a tidy graph.
Graph import_graph(const Source& source);
// The same, where an input that has an initializer is optional. The source is kept only if there is such an input.
Imported import_model(Source source);

// ONNX's number for a type. Throws if the type is not supported.
DType to_dtype(int64_t onnx_type);

}  // namespace serrate::graph::onnx
