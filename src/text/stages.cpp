#include "text/stages.hpp"

#include <algorithm>
#include <cmath>

#include "core/require.hpp"
#include "graph/import/huggingface/safetensors.hpp"
#include "graph/ir/builder.hpp"
#include "serrate/jagged.h"
#include "serrate/norm.h"

namespace serrate::text {
namespace {

using graph::Dim;
using graph::Op;
using graph::Value;

class StageBuilder : graph::Builder {
 public:
  StageBuilder(graph::Graph& graph, const Folder& folder)
      : Builder(graph, "pooling", "the pooling"), folder_(folder), batch_(input("offsets", {})->size(0) - 1) {}

  Value* build(Value* states) {
    std::vector<Value*> parts;
    parts.reserve(folder_.pooling.size());
    for (const Pooling mode : folder_.pooling) parts.push_back(pool(cast(states, DType::kFloat32), mode));
    Value* x = parts.size() == 1 ? parts[0] : add(Op::kConcat, parts, {{"axis", int64_t{1}}});
    for (const Dense& stage : folder_.dense) x = dense(stage.normalizes_first ? normalize(x) : x, stage);
    return x;
  }

 private:
  Value* input(const char* name, const Dim& size, DType dtype = DType::kInt32) {
    const auto found = std::ranges::find(graph_.inputs(), name, &Value::name);
    return found != graph_.inputs().end() ? *found : graph_.add_input(name, {dtype, {size}});
  }

  Value* column(Value* x) { return reshape(cast(x, DType::kFloat32), {x->size(0), 1}); }

  // With the prompts left out, every other segment lies between two texts.
  Value* reduce(Value* x, int64_t reduction) {
    Value* offsets = folder_.pools_prompt ? input("offsets", {}) : input("spans", 2 * batch_);
    return slice(add(Op::kPool, {x, offsets}, {{"reduction", reduction}}), 0, 0, batch_, folder_.pools_prompt ? 1 : 2);
  }

  Value* pool(Value* x, Pooling mode) {
    if (mode == Pooling::kFirst || mode == Pooling::kLast) {
      return add(Op::kGather, {x, input(mode == Pooling::kFirst ? "first_tokens" : "last_tokens", batch_)},
                 {{"axis", int64_t{0}}, {"pools", int64_t{1}}});
    }
    if (mode == Pooling::kMax) return reduce(x, SERRATE_REDUCE_MAX);
    if (mode == Pooling::kWeightedMean)
      x = add(Op::kMultiply, {x, column(input("weights", x->size(0), DType::kFloat32))});
    Value* mean = reduce(x, SERRATE_REDUCE_MEAN);
    if (mode != Pooling::kMeanTimesRoot) return mean;
    Value* apart = add(Op::kSubtract, {input("last_tokens", batch_), input("first_tokens", batch_)});
    return add(Op::kMultiply, {mean, add(Op::kSqrt, {column(add(Op::kAdd, {apart, scalar(DType::kInt32, 1)}))})});
  }

  Value* normalize(Value* x) {
    const auto width = static_cast<double>(x->size(1).constant());
    Value* unit_rms = add(Op::kNorm, {x}, {{"kind", int64_t{SERRATE_NORM_RMS}}, {"epsilon", 1e-24 / width}});
    return add(Op::kMultiply, {unit_rms, scalar(DType::kFloat32, 1 / std::sqrt(width))});
  }

  Value* dense(Value* x, const Dense& stage) {
    if (x->size(1) != stage.in) {
      fail(SERRATE_ERROR_FILE, "{}/config.json: in_features is {}; the stage before gives {}", stage.folder, stage.in,
           x->size(1).text());
    }
    rename("dense");
    const graph::huggingface::Safetensors weights(stage.folder);
    Value* weight = constant(weights.read({{"linear.weight", {stage.out, stage.in}}}));
    Value* bias =
        stage.has_bias ? cast(constant(weights.read({{"linear.bias", {stage.out}}})), DType::kFloat32) : nullptr;
    weights.require_unchanged();
    x = add(Op::kLinear, {x, weight, bias});
    return stage.activation ? add(stage.activation->op, {x}, stage.activation->attributes) : x;
  }

  const Folder& folder_;
  Dim batch_;
};

}  // namespace

graph::Value* add_stages(graph::Graph& graph, graph::Value* states, const Folder& folder) {
  return StageBuilder(graph, folder).build(states);
}

}  // namespace serrate::text
