// A graph as the executor keeps it: steps over numbered slots, with the constants on the device.
#pragma once

#include "core/problems/generic.hpp"
#include "graph/executor/executor.hpp"
#include "graph/executor/precision.hpp"
#include "graph/executor/weights.hpp"
#include "graph/operators/layer.hpp"

namespace serrate::graph {

inline constexpr int kNoSlot = -1, kAlways = -1;

// Numbered as the graph's values are.
struct Slot {
  DType dtype = DType::kNone;  // What it is stored as.
  Shape shape;
  View constant;
  View host_constant;         // On a GPU, a second copy of what a Count may read on the host.
  int output = -1;            // An output of the graph that is this value, or a reshaping of it.
  int guarded_output = -1;    // As in Precision.
  Quantization quantization;  // What the first 8-bit product that reads it needs.
  float fixed_scale = 0;      // If not 0, a scale for that which is proved to hold every row.
};

struct Step : Operation {
  std::vector<int> operands, outputs;
  std::optional<Weight> weight;          // In place of the layer's operand.
  bool has_constant_parameters = false;  // Beside that weight.
  int64_t fault_site = kModelTag;        // The operation under which a look-up reports a bad index.
  Precision precision;
  int condition = kAlways;  // For Op::kIfAny, the symbol of its count.
};

// Some of the steps, in order.
struct Routine {
  std::vector<int> steps;
  std::vector<int> reads;            // Of each slot. Being an output counts as one.
  std::vector<int> quantized_reads;  // Those among them that take it in its Quantization.
  // For each step of the program, the symbol without which nothing reads it, or kAlways. See Op::kIfAny.
  std::vector<int> conditions;
};

// The steps that lead to a mask, and last the one that counts its tokens.
struct Count {
  Routine routine;
  int symbol = 0;
  Shape mask_shape;
  bool suits_host = false;  // It is only arithmetic on inputs and small constants.
};

struct Program {
  // It has its constants once `loader` has finished, and must not move until then.
  Program(const std::shared_ptr<const Context>& context, const Graph& graph, const ExecutorOptions& options,
          WeightLoader& loader);

  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<int> inputs, outputs;
  std::vector<Count> counts;
  Routine whole;
  bool allow_tf32 = false;

  bool reads_quantized(const Step& step) const {
    return step.weight && step.weight->form.dtype != DType::kNone &&
           step.weight->form == slots[step.operands[0]].quantization;
  }
};

// The calling thread, as a device.
const std::shared_ptr<const Context>& host_context();

}  // namespace serrate::graph
