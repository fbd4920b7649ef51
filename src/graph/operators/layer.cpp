#include "graph/operators/layer.hpp"

#include <algorithm>

namespace serrate::graph {

const Layer& layer_of(Op op) {
  // In the order of Op.
  static constexpr std::array kLayers{&kMatMulLayer,    &kLinearLayer, &kNormLayer, &kEmbeddingNormLayer,
                                      &kAttentionLayer, &kRotaryLayer, &kPoolLayer, &kGatedLinearLayer};
  static constexpr Layer kNoLayer{};
  return is_layer(op) ? *kLayers.at(static_cast<size_t>(op) - static_cast<size_t>(Op::kMatMul)) : kNoLayer;
}

const OpTraits& layer_traits(Op op) { return layer_of(op).traits; }

Role role_of(const Node& node, size_t operand) {
  return is_layer(node.op) ? layer_of(node.op).roles.at(operand) : Role::kOther;
}

bool takes(Op op, Role role) { return std::ranges::count(layer_of(op).roles, role) > 0; }

Value* operand_of(const Node& node, Role role) {
  const auto& roles = layer_of(node.op).roles;
  const auto index = std::ranges::find(roles, role) - roles.begin();
  return index < std::ssize(roles) ? node.operands.at(index) : nullptr;
}

}  // namespace serrate::graph
