#include "graph/executor/steps.hpp"

#include "core/require.hpp"

namespace serrate::graph {
namespace {

class Pass {
 public:
  Pass(Dispatcher& dispatcher, const Program& program, const Routine& routine, const Frame& frame)
      : dispatcher_(dispatcher), program_(program), frame_(frame), reads_(routine.reads), values_(reads_.size()) {
    for (size_t i = 0; i < frame.inputs.size(); ++i) values_[program.inputs[i]] = frame.inputs[i];
  }

  void run(const Step& step, bool is_last) {
    Call call{dispatcher_, step, frame_.symbols, {}, {}, program_.allow_tf32 && step.precision.may_round};
    call.operands.reserve(step.operands.size());
    for (const int slot : step.operands) call.operands.push_back(read(slot));
    if (is_view(step.op)) {
      call.outputs.push_back(view_of(call));
    } else if (step.op == Op::kIfAny) {
      call.outputs.push_back(call.operands[0]);
    } else if (step.op == Op::kOffsets) {
      call.outputs.push_back(run_offsets(call, is_last ? frame_.count : nullptr));
    } else {
      for (const int slot : step.outputs) {
        call.outputs.push_back(call.outputs.empty() || reads_[slot] > 0 ? place(program_.slots[slot]) : View());
      }
      if (call.out().elements() > 0) is_layer(step.op) ? layer_of(step.op).launch(call) : run_generic(call);
      for (size_t i = 0; i < step.outputs.size(); ++i) guard(program_.slots[step.outputs[i]], call.outputs[i]);
    }
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (reads_[step.outputs[i]] > 0) values_[step.outputs[i]] = std::move(call.outputs[i]);
    }
  }

  // Its results stay absent.
  void skip(const Step& step) {
    for (const int slot : step.operands) read(slot);
  }

  void write_outputs() {
    for (size_t i = 0; i < frame_.outputs.size(); ++i) {
      const View value = read(program_.outputs[i]);
      if (value.data != frame_.outputs[i].data) dispatcher_.copy(value, frame_.outputs[i]);
    }
  }

 private:
  void guard(const Slot& slot, const View& value) const {
    if (slot.guarded_output < 0 || !value || value.elements() == 0) return;
    dispatcher_.launch(FiniteProblem{value.array(), value.elements(), slot.guarded_output});
  }

  // The last reader takes the value with it, which frees its memory.
  View read(int index) {
    if (index == kNoSlot) return {};
    const Slot& slot = program_.slots[index];
    if (slot.constant) return frame_.is_host_copy ? slot.host_constant : slot.constant;
    if (--reads_[index] > 0) return values_[index];
    return std::move(values_[index]);
  }

  // An output of the graph is written where the caller wants it.
  View place(const Slot& slot) const {
    Integers shape = evaluate(slot.shape, frame_.symbols);
    if (slot.output >= 0 && !frame_.outputs.empty()) {
      const View& wanted = frame_.outputs[slot.output];
      if (wanted.dtype == slot.dtype && wanted.elements() == count_elements(shape)) {
        return View::dense(wanted.data, slot.dtype, std::move(shape));
      }
    }
    return dispatcher_.allocate(slot.dtype, std::move(shape));
  }

  View view_of(const Call& call) const {
    const Step& step = call.step;
    const View& x = call.operands[0];
    const auto sizes = [&](const char* key) { return evaluate(step.dims(key), frame_.symbols); };
    if (step.op == Op::kTranspose) return x.transposed(step.integers("permutation"));
    if (step.op == Op::kExpand) return x.broadcast(sizes("shape"));
    if (step.op == Op::kSlice) return x.sliced(sizes("starts"), sizes("steps"), sizes("shape"));
    if (std::optional<View> in_place = x.reshaped(sizes("shape"))) return std::move(*in_place);
    return *dispatcher_.dense_copy(x, x.dtype).reshaped(sizes("shape"));
  }

  Dispatcher& dispatcher_;
  const Program& program_;
  const Frame& frame_;
  std::vector<int> reads_;  // Those still to come.
  std::vector<View> values_;
};

}  // namespace

void stop_if_cancelled(const int32_t* cancel) {
  if (cancel != nullptr && __atomic_load_n(cancel, __ATOMIC_RELAXED) != 0) {
    fail(SERRATE_ERROR_CANCELLED, "the run was cancelled");
  }
}

void run_routine(Dispatcher& dispatcher, const Program& program, const Routine& routine, const Frame& frame) {
  Pass pass(dispatcher, program, routine, frame);
  for (const int index : routine.steps) {
    const Step& step = program.steps[index];
    stop_if_cancelled(frame.cancel);
    if (const int symbol = routine.conditions[index]; symbol != kAlways && frame.symbols[symbol] == 0) {
      pass.skip(step);
      continue;
    }
    try {
      pass.run(step, index == routine.steps.back());
    } catch (const Error& error) {
      fail(error.code(), "{} '{}': {}", name_of(step.op), step.name, error.what());
    }
  }
  pass.write_outputs();
}

void run_on_host(const Program& program, const Routine& routine, const Frame& frame) {
  Dispatcher measuring(*host_context());
  run_routine(measuring, program, routine, frame);
  const Buffer buffer = allocate_buffer(host_context(), measuring.peak_bytes());
  Dispatcher dispatcher(*host_context(), buffer.memory.get(), nullptr, nullptr);
  run_routine(dispatcher, program, routine, frame);
}

}  // namespace serrate::graph
