#include "graph/ir/symbols.hpp"

#include "core/require.hpp"

namespace serrate::graph {
namespace {

[[noreturn]] void refuse(const Value& declared, const Tensor& given, const std::string& detail = {}) {
  fail(SERRATE_ERROR_INVALID_ARGUMENT, "input '{}' is {}{}; the model takes {}{}", declared.name,
       name_of(given.dtype()), given ? given.shape_text() : "", declared.type.text(), detail);
}

}  // namespace

Integers bind_symbols(const Graph& graph, std::span<const Tensor> inputs, const ElementReader& read) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& declared = *graph.inputs()[i];
    if (inputs[i].dtype() != declared.dtype() || inputs[i].rank() != declared.rank()) refuse(declared, inputs[i]);
    for (int axis = 0; axis < declared.rank(); ++axis) {
      const Dim& size = declared.size(axis);
      if (size.is_constant() && size.constant() != inputs[i].size(axis)) refuse(declared, inputs[i]);
    }
  }

  Integers values;
  values.reserve(graph.symbols().size());
  for (const Symbol& symbol : graph.symbols()) {
    if (symbol.source == Symbol::Source::kInputSize) {
      values.push_back(inputs[symbol.input].size(symbol.index));
    } else {
      values.push_back(symbol.source == Symbol::Source::kInputElement ? read(inputs[symbol.input], symbol.index) : 0);
    }
  }

  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& declared = *graph.inputs()[i];
    for (int axis = 0; axis < declared.rank(); ++axis) {
      const Dim& size = declared.size(axis);
      if (size.evaluate(values) != inputs[i].size(axis)) {
        refuse(declared, inputs[i], fmt::format(", where {} is {}", size.text(), size.evaluate(values)));
      }
    }
  }
  for (const Assumption& assumption : graph.assumptions()) {
    const int64_t left = assumption.left.evaluate(values), right = assumption.right.evaluate(values);
    if (left != right) {
      fail(SERRATE_ERROR_INVALID_ARGUMENT, "the inputs do not fit {}: {} must equal {}, but they are {} and {}",
           assumption.node, assumption.left.text(), assumption.right.text(), left, right);
    }
  }
  return values;
}

}  // namespace serrate::graph
