// From each step of a program to the operations that compute it.
#pragma once

#include "graph/executor/dispatcher.hpp"
#include "graph/executor/program.hpp"

namespace serrate::graph {

// What one pass over a routine is given.
struct Frame {
  const Integers& symbols;
  std::vector<View> inputs, outputs;  // A Count has no outputs, and only the inputs that it reads.
  int32_t* count = nullptr;           // Where a Count's last step writes.
  bool is_host_copy = false;          // The program is for a GPU, but this pass is on the host.
  const int32_t* cancel = nullptr;    // Read before each step.
};

// Throws if `cancel` is given and not 0.
void stop_if_cancelled(const int32_t* cancel);

// An Error that is thrown names the node.
void run_routine(Dispatcher& dispatcher, const Program& program, const Routine& routine, const Frame& frame);
// The same on the calling thread, with memory that lasts for the call.
void run_on_host(const Program& program, const Routine& routine, const Frame& frame);

// Rows as an 8-bit product reads them.
struct Quantized {
  View values, scales;
};

// A step may make its result in this form too.
struct QuantizedResult {
  Quantization form;
  float fixed_scale = 0;
  bool is_all_that_is_read = false;  // The result itself may then be left unwritten.
  int reads = 0;                     // Those still to come.
  Quantized made{};
};

// A step with its values. The outputs are dense and allocated; the first is not empty, and others may be absent.
struct Call {
  Dispatcher& dispatcher;
  const Step& step;
  const Integers& symbols;
  std::vector<View> operands, outputs;
  bool allow_tf32 = false;
  const Call* earlier = nullptr;  // The step before, if it left its work to this one.
  Quantized quantized_x{};        // The first operand, if it was made so.
  QuantizedResult* quantized_result = nullptr;

  const View& out() const { return outputs.front(); }
  // What a layer computes in.
  DType dtype() const { return step.precision.computed; }
};

void run_generic(const Call& call);
// Returns the offsets, with the tables that pack and unpack behind them. If `count` is given, it only writes that.
View run_offsets(const Call& call, int32_t* count);

}  // namespace serrate::graph
