// From a Source to a Graph: names, order, and the report of all that is not supported.
#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "graph/import/onnx/lowering.hpp"
#include "graph/import/onnx/microsoft.hpp"
#include "graph/ir/excerpt.hpp"
#include "graph/ir/infer.hpp"

namespace serrate::graph::onnx {
namespace {

constexpr size_t kMaxOutputs = 4096;

const Lowering* find_in(std::initializer_list<std::span<const Lowering>> tables, const SourceNode& node) {
  for (const auto table : tables) {
    for (const Lowering& lowering : table) {
      if (node.type == lowering.type) return &lowering;
    }
  }
  return nullptr;
}

const Lowering* find_lowering(const SourceNode& node) {
  if (node.domain == "com.microsoft") {
    return find_in({microsoft_lowerings(), microsoft_attention_lowerings(), microsoft_quantized_lowerings()}, node);
  }
  if (!node.domain.empty() && node.domain != "ai.onnx") return nullptr;
  return find_in(
      {arithmetic_lowerings(), layout_lowerings(), network_lowerings(), search_lowerings(), convolution_lowerings(),
       resize_lowerings(), if_lowerings(), einsum_lowerings(), quantized_lowerings()},
      node);
}

// A node with no name goes by its first output's.
std::string name_of(const SourceNode& node) {
  return excerpt(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name);
}

std::string label_of(const SourceNode& node) { return fmt::format("node '{}' ({})", name_of(node), node.type); }

// The one error of several lines, which fail() would join.
struct Unsupported : std::runtime_error {
  using runtime_error::runtime_error;
};

class Importer {
 public:
  Importer(const Source& source, bool may_take_both) : source_(source), may_take_both_(may_take_both) {}

  Graph run() {
    check_operators(source_);
    if (!source_.unsupported.empty()) report_unsupported();
    add_constants(source_, values_);
    add_inputs();
    for (const size_t index : sorted_nodes(source_.nodes, values_)) lower(source_.nodes[index], values_);
    if (!refused_.empty()) report_unsupported();
    add_outputs();
    graph_.tidy();
    check_settled_sizes();
    verify(graph_);
    return std::move(graph_);
  }

 private:
  // The values of the graph, or of one branch.
  using Scope = std::pmr::unordered_map<std::string_view, Value*>;

  void check_operators(const Source& graph) {
    for (const SourceNode& node : graph.nodes) {
      const Lowering* lowering = find_lowering(node);
      if (lowering == nullptr) {
        refuse(node, fmt::format("operator {}{}{}", node.domain, node.domain.empty() ? "" : ".", node.type));
      } else {
        require_supported(source_.opset >= lowering->first_opset,
                          "its opset is {}, and the oldest supported is {}; onnx.version_converter can raise it",
                          source_.opset, kFirstOpset);
      }
    }
  }

  void add_constants(const Source& graph, Scope& values) {
    for (const auto& [name, constant] : graph.constants)
      define(values, name, graph_.add_constant(constant, excerpt(name)));
  }

  static void define(Scope& values, const std::string& name, Value* value) {
    require(!name.empty(), "an input or a constant has no name");
    require(values.emplace(name, value).second, "the value '{}' is defined twice", name);
  }

  void add_inputs() {
    std::map<std::string, Dim> named;
    for (const SourcePort& port : source_.inputs) {
      require(port.dtype != DType::kNone, "input '{}' has no element type", port.name);
      Type type{port.dtype, {}};
      Integers fixed;
      for (const SourceSize& size : port.shape) {
        if (const auto* value = std::get_if<int64_t>(&size)) {
          type.shape.emplace_back(fixed.emplace_back(*value));
          continue;
        }
        const auto axis = static_cast<int>(type.shape.size()), input = static_cast<int>(graph_.inputs().size());
        std::string name = std::get<std::string>(size);
        if (name.empty()) name = fmt::format("{}.shape[{}]", port.name, axis);
        if (!named.contains(name)) named[name] = graph_.add_symbol({name, Symbol::Source::kInputSize, input, axis});
        type.shape.push_back(named[name]);
      }
      try {
        count_elements(fixed);
      } catch (const Error& error) {
        fail(error.code(), "input '{}': {}", port.name, error.what());
      }
      define(values_, port.name, graph_.add_input(port.name, type));
    }
  }

  // Producers first. Also refuses cycles, names with no source, and chains beyond the limit.
  static std::vector<size_t> sorted_nodes(const std::vector<SourceNode>& nodes, const Scope& values) {
    std::pmr::monotonic_buffer_resource memory;
    std::pmr::unordered_map<std::string_view, size_t> producers(nodes.size(), &memory);
    for (size_t index = 0; index < nodes.size(); ++index) {
      for (const std::string& name : nodes[index].outputs) {
        require(name.empty() || (!values.contains(name) && producers.emplace(name, index).second),
                "the value '{}' is defined twice", name);
      }
    }
    constexpr int kUnseen = 0, kOpen = -1;
    std::vector<int> depths(nodes.size(), kUnseen);
    struct Visit {
      size_t node, next_input = 0;
      int depth = 1;
    };
    std::vector<Visit> stack;
    std::vector<size_t> order;
    for (size_t root = 0; root < nodes.size(); ++root) {
      if (depths[root] == kUnseen) stack.push_back({root});
      while (!stack.empty()) {
        Visit& visit = stack.back();
        const SourceNode& node = nodes[visit.node];
        depths[visit.node] = kOpen;
        if (visit.next_input == node.inputs.size()) {
          require_supported(visit.depth <= kMaxDepth, "it is too deep: the limit is a chain of {} nodes", kMaxDepth);
          depths[visit.node] = visit.depth;
          order.push_back(visit.node);
          stack.pop_back();
          continue;
        }
        const std::string& name = node.inputs[visit.next_input];
        const auto producer = producers.find(name);
        if (producer == producers.end()) {
          if (!name.empty() && !values.contains(name)) {
            fail(SERRATE_ERROR_INVALID_ARGUMENT, "{} reads '{}', which nothing defines", label_of(node), name);
          }
          ++visit.next_input;
        } else if (depths[producer->second] == kOpen) {
          fail(SERRATE_ERROR_INVALID_ARGUMENT, "it has a cycle: {} reads '{}', which depends on it", label_of(node),
               name);
        } else if (depths[producer->second] == kUnseen) {
          stack.push_back({producer->second});
        } else {
          visit.depth = std::max(visit.depth, depths[producer->second] + 1);
          ++visit.next_input;
        }
      }
    }
    return order;
  }

  // What follows a refused node is skipped, so that the rest can still be looked at.
  void lower(const SourceNode& node, Scope& values) {
    const Lowering* lowering = find_lowering(node);
    if (lowering == nullptr) return;
    Values inputs;
    for (const std::string& name : node.inputs) {
      const auto found = values.find(name);
      if (!name.empty() && found == values.end()) return;
      inputs.push_back(name.empty() ? nullptr : found->second);
    }
    const std::string label = label_of(node);
    try {
      require(inputs.size() <= lowering->most_inputs, "it has {} inputs, but takes at most {}", inputs.size(),
              lowering->most_inputs);
      Call call({graph_, name_of(node), label}, input_elements_, node, std::move(inputs), source_.opset);
      call.branches = {[&](const Source& branch) { return lower_branch(branch, node, values); }, may_take_both_};
      const Values results = lowering->lower(call);
      call.refuse_unread_attributes();
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        require(i < results.size(), "it has {} outputs, but gives at most {}", node.outputs.size(), results.size());
        if (results[i]->name.empty()) results[i]->name = excerpt(node.outputs[i]);
        values[node.outputs[i]] = results[i];
      }
    } catch (const Error& error) {
      // A fault here comes from the graph's own constants.
      const int32_t code = error.code() == SERRATE_ERROR_FAULT ? SERRATE_ERROR_INVALID_ARGUMENT : error.code();
      if (code != SERRATE_ERROR_UNSUPPORTED) fail(code, "{}: {}", label, error.what());
      refuse(node, fmt::format("{} ({})", node.type, error.what()));
    }
  }

  Values lower_branch(const Source& branch, const SourceNode& node, const Scope& outer) {
    Scope values;
    for (const std::string& name : std::span(node.inputs).subspan(1)) values[name] = outer.at(name);
    check_operators(branch);
    add_constants(branch, values);
    for (const size_t index : sorted_nodes(branch.nodes, values)) lower(branch.nodes[index], values);
    Values results;
    for (const SourcePort& port : branch.outputs) {
      require(!port.name.empty(), "an output of a branch has no name");
      require_supported(values.contains(port.name), "a node of its branch is refused");
      results.push_back(values[port.name]);
    }
    return results;
  }

  void add_outputs() {
    require(!source_.outputs.empty(), "it has no output");
    require_supported(source_.outputs.size() <= kMaxOutputs, "it has more than {} outputs, the limit", kMaxOutputs);
    std::set<std::string_view> seen;
    for (const SourcePort& port : source_.outputs) {
      const auto found = values_.find(port.name);
      require(found != values_.end(), "nothing defines the output '{}'", port.name);
      require(port.dtype == DType::kNone || port.dtype == found->second->dtype(),
              "the output '{}' is declared as {}, but is {}", port.name, serrate::name_of(port.dtype),
              found->second->type.text());
      if (seen.insert(port.name).second) graph_.add_output(port.name, found->second);
    }
  }

  // A later node can settle a size at a value that an earlier one cannot take. That is the model's fault.
  void check_settled_sizes() const {
    for (const Node* node : graph_.nodes()) {
      try {
        infer(*node);
      } catch (const Error& error) {
        fail(error.code(), "node '{}', with the sizes that other nodes need: {}", node->name, error.what());
      }
    }
  }

  void refuse(const SourceNode& node, const std::string& what) { refused_[excerpt(what)].push_back(&node); }

  [[noreturn]] void report_unsupported() const {
    std::vector<std::string> remarks;
    for (const auto& [cause, nodes] : refused_) {
      std::string& remark = remarks.emplace_back(cause + ", at node ");
      for (size_t i = 0; i < std::min(nodes.size(), kMostNamed); ++i) {
        remark += fmt::format("{}'{}'", i == 0 ? "" : ", ", name_of(*nodes[i]));
      }
      if (nodes.size() > kMostNamed) remark += fmt::format(" and {} more", nodes.size() - kMostNamed);
    }
    remarks.insert(remarks.end(), source_.unsupported.begin(), source_.unsupported.end());
    std::string lines = abridged(remarks);
    lines.pop_back();
    throw Unsupported(lines);
  }

  const Source& source_;
  bool may_take_both_;
  Graph graph_;
  std::pmr::monotonic_buffer_resource memory_;
  Scope values_{source_.nodes.size() + source_.constants.size(), &memory_};
  Call::InputElements input_elements_;
  std::map<std::string, std::vector<const SourceNode*>> refused_;  // From what is wrong to the nodes that have it.
};

Graph import_branching(const Source& source) {
  try {
    return Importer(source, true).run();
  } catch (const Branches::Differ&) {
    return Importer(source, false).run();
  }
}

}  // namespace

Graph import_graph(const Source& source) {
  const std::string origin = source.origin.empty() ? "the graph" : source.origin;
  try {
    return import_branching(source);
  } catch (const Unsupported& found) {
    throw Error(SERRATE_ERROR_UNSUPPORTED,
                fmt::format("{}: it uses what is not supported:\n{}", escaped(origin), found.what()));
  } catch (const Error& error) {
    const bool is_damage = error.code() == SERRATE_ERROR_INVALID_ARGUMENT && !source.origin.empty();
    fail(is_damage ? SERRATE_ERROR_FILE : error.code(), "{}: {}", origin, error.what());
  }
}

}  // namespace serrate::graph::onnx
