// A graph as text, and as Graphviz.
#include <fmt/core.h>

#include "core/math/activation.hpp"
#include "graph/ir/excerpt.hpp"
#include "graph/ir/graph.hpp"

namespace serrate::graph {
namespace {

constexpr int64_t kLongestInlineConstant = 4;

void append_item(std::string& list, const std::string& item) {
  if (!list.empty()) list += ", ";
  list += item;
}

bool is_inline(const Value& value) { return value.constant && value.constant->elements() <= kLongestInlineConstant; }

std::string operand_text(const Value* value) {
  if (value == nullptr) return "none";
  if (value->producer == nullptr && !value->constant) return excerpt(value->name);
  if (!is_inline(*value)) return fmt::format("%{}", value->id);
  std::string numbers;
  for (int64_t i = 0; i < value->constant->elements(); ++i) {
    append_item(numbers, is_float(value->dtype()) ? fmt::format("{:.7g}", value->constant->number(i))
                                                  : std::to_string(value->constant->integer(i)));
  }
  return value->rank() == 0 ? numbers : fmt::format("{}{{{}}}", value->type.text(), numbers);
}

std::string attribute_text(const std::string& name, const Attribute& attribute) {
  if (const auto* dims = std::get_if<Shape>(&attribute)) return text_of(*dims);
  if (const auto* integers = std::get_if<Integers>(&attribute)) return text_of(to_shape(*integers));
  if (const auto* number = std::get_if<double>(&attribute)) return fmt::format("{:.7g}", *number);
  const int64_t value = std::get<int64_t>(attribute);
  if (name == "activation") return name_of(static_cast<Activation>(value));
  if (name == "kind") return value == 0 ? "layer" : "rms";
  return std::to_string(value);
}

// Those that the output's type shows are left out.
std::string attributes_text(const Node& node) {
  std::string text;
  for (const auto& [name, attribute] : node.attributes) {
    if (name == "shape" || name == "dtype") continue;
    append_item(text, fmt::format("{}={}", name, attribute_text(name, attribute)));
  }
  return text;
}

std::string remark(const std::string& name) { return name.empty() ? "\n" : fmt::format("  # {}\n", escaped(name)); }

// Graphviz reads escapes and HTML's entities in a label.
std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
    if (letter == '&') result += "amp;";
  }
  return result + "\"";
}

}  // namespace

std::string dump(const Graph& graph) {
  std::string text;
  for (const Value* input : graph.inputs()) {
    text += fmt::format("input {}: {}\n", escaped(input->name), input->type.text());
  }
  for (const Assumption& assumption : graph.assumptions()) {
    text += fmt::format("check {} == {}{}", assumption.left.text(), assumption.right.text(), remark(assumption.node));
  }
  std::vector<bool> declared(graph.value_count());
  const auto declare = [&](const Value* x) {
    if (x == nullptr || !x->constant || is_inline(*x) || declared[x->id]) return;
    declared[x->id] = true;
    text += fmt::format("{} = constant: {}{}", operand_text(x), x->type.text(), remark(x->name));
  };
  for (const Node* node : graph.nodes()) {
    std::string outputs, operands;
    size_t count = node->operands.size();
    while (count > 0 && node->operands[count - 1] == nullptr) --count;
    for (size_t i = 0; i < count; ++i) {
      declare(node->operands[i]);
      append_item(operands, operand_text(node->operands[i]));
    }
    for (const Value* output : node->outputs) {
      if (outputs.empty() || graph.is_used(output)) append_item(outputs, operand_text(output));
    }
    const std::string attributes = attributes_text(*node);
    text += fmt::format("{} = {}({}{}{}): {}{}", outputs, name_of(node->op), operands,
                        count == 0 || attributes.empty() ? "" : ", ", attributes, node->output()->type.text(),
                        remark(node->name));
  }
  for (const Output& output : graph.outputs()) {
    declare(output.value);
    text += fmt::format("output {}: {} = {}\n", escaped(output.name), output.value->type.text(),
                        operand_text(output.value));
  }
  return text;
}

std::string to_graphviz(const Graph& graph) {
  std::string text = "digraph model {\n  node [shape=box, fontname=Helvetica];\n  edge [fontname=Helvetica];\n";
  const auto connect = [&](const Value* from, const std::string& to) {
    const Value* source = from->producer == nullptr ? from : from->producer->output();
    text += fmt::format("  v{} -> {} [label={}];\n", source->id, to, quoted(from->type.text()));
  };
  for (const Value* input : graph.inputs()) {
    text += fmt::format("  v{} [shape=ellipse, label={}];\n", input->id, quoted(excerpt(input->name)));
  }
  for (const Node* node : graph.nodes()) {
    const std::string id = fmt::format("v{}", node->output()->id), attributes = attributes_text(*node);
    std::string label = fmt::format("{}{}{}", name_of(node->op), attributes.empty() ? "" : "\n", attributes);
    for (const Value* x : node->operands) {
      if (x != nullptr && x->constant) label.append("\n").append(is_inline(*x) ? operand_text(x) : x->type.text());
      if (x != nullptr && !x->constant) connect(x, id);
    }
    text += fmt::format("  {} [label={}, tooltip={}{}];\n", id, quoted(label), quoted(node->name),
                        is_fused(node->op) || is_packing(node->op) ? ", style=filled, fillcolor=lightblue" : "");
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Output& output = graph.outputs()[i];
    text += fmt::format("  out{} [shape=ellipse, label={}];\n", i, quoted(excerpt(output.name)));
    if (!output.value->constant) connect(output.value, fmt::format("out{}", i));
  }
  return text + "}\n";
}

}  // namespace serrate::graph
