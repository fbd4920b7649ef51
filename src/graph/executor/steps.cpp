#include "graph/executor/steps.hpp"

#include "core/require.hpp"
#include "graph/operators/operands.hpp"
#include "graph/operators/product.hpp"

namespace serrate::graph {
namespace {

class Pass {
 public:
  Pass(Dispatcher& dispatcher, const Program& program, const Routine& routine, const Frame& frame)
      : dispatcher_(dispatcher),
        program_(program),
        routine_(routine),
        frame_(frame),
        reads_(routine.reads),
        values_(reads_.size()) {
    for (size_t i = 0; i < frame.inputs.size(); ++i) values_[program.inputs[i]] = frame.inputs[i];
  }

  // `next` is the step after, if that runs.
  void run(const Step& step, const Step* next, bool is_last) {
    const std::unique_ptr<Call> earlier = std::move(waiting_);
    Call call{dispatcher_, step, frame_.symbols, {}, {}, program_.allow_tf32 && step.precision.may_round};
    call.operands.reserve(step.operands.size());
    for (const int slot : step.operands) call.operands.push_back(read(slot));
    call.earlier = earlier.get();
    call.quantized_x = read_quantized(step);
    if (is_view(step.op)) {
      call.outputs.push_back(view_of(call));
    } else if (step.op == Op::kIfAny) {
      call.outputs.push_back(call.operands[0]);
    } else if (step.op == Op::kOffsets) {
      call.outputs.push_back(run_offsets(call, is_last ? frame_.count : nullptr));
    } else if (joins_last_product(call)) {
      call.outputs.resize(step.outputs.size());
      call.outputs[0] = call.operands[0];
      views_of_product_.push_back(step.outputs[0]);
    } else if (next != nullptr && reads_[step.outputs[0]] == 1 && leaves_work_to(program_, call, *next)) {
      waiting_ = std::make_unique<Call>(std::move(call));
      return;
    } else {
      place_outputs(call);
      call.quantized_result = ask_for_quantized(step.outputs[0]);
      if (call.out().elements() > 0) is_layer(step.op) ? layer_of(step.op).launch(call) : run_generic(call);
      for (size_t i = 0; i < step.outputs.size(); ++i) guard(program_.slots[step.outputs[i]], call.outputs[i]);
    }
    if (step.op == Op::kLinear) views_of_product_.clear();
    if (step.op == Op::kLinear || is_view(step.op)) views_of_product_.push_back(step.outputs[0]);
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      if (reads_[step.outputs[i]] > 0) values_[step.outputs[i]] = std::move(call.outputs[i]);
    }
  }

  // Its results stay absent.
  void skip(const Step& step) {
    for (const int slot : step.operands) read(slot);
    read_quantized(step);
  }

  void write_outputs() {
    dispatcher_.flush();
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

  Quantized read_quantized(const Step& step) {
    if (!program_.reads_quantized(step)) return {};
    const auto found = quantized_.find(step.operands[0]);
    if (found == quantized_.end()) return {};
    return --found->second.reads > 0 ? found->second.made : quantized_.extract(found).mapped().made;
  }

  QuantizedResult* ask_for_quantized(int index) {
    const int reads = routine_.quantized_reads[index];
    if (reads == 0) return nullptr;
    const Slot& slot = program_.slots[index];
    return &(quantized_[index] = {slot.quantization, slot.fixed_scale,
                                  reads == reads_[index] && slot.guarded_output < 0, reads});
  }

  // Gives a rotation or a norm of heads to the waiting product, if that can do it in place.
  bool joins_last_product(const Call& call) const {
    const Step& step = call.step;
    const bool is_norm = step.op == Op::kNorm && call.earlier == nullptr && reads_[step.outputs[1]] == 0;
    if ((!is_norm && step.op != Op::kRotary) || program_.slots[step.outputs[0]].guarded_output >= 0) return false;
    const std::optional<Columns> columns = heads_in_last_product(call);
    if (!columns || !is_only_reader(call.operands[0], *columns)) return false;
    return is_norm ? try_normalizing_product(program_, call, *columns) : try_rotating_product(call, *columns);
  }

  // Whether all the product's other views that are still to be read lie outside x's columns.
  bool is_only_reader(const View& x, Columns columns) const {
    const int64_t width = dispatcher_.last_product()->out.row_stride;
    return std::ranges::all_of(views_of_product_, [&](int slot) {
      const View& other = values_[slot];
      if (!other || other.hold != x.hold || other.elements() == 0) return true;
      const int64_t first = ((other.data - x.data) / size_of(x.dtype) + columns.first) % width;
      int64_t last = first;
      for (int axis = 0; axis < other.rank(); ++axis) {
        if (other.strides[axis] < 0) return false;
        if (other.strides[axis] % width != 0) last += other.strides[axis] * (other.shape[axis] - 1);
      }
      return last < columns.first || (first >= columns.end && last < width);
    });
  }

  void place_outputs(Call& call) const {
    for (const int slot : call.step.outputs) {
      const bool is_wanted = call.outputs.empty() || reads_[slot] > 0;
      const View* term = call.earlier != nullptr && !call.outputs.empty() ? spent_term(call) : nullptr;
      call.outputs.push_back(!is_wanted ? View() : term != nullptr ? *term : place(program_.slots[slot]));
    }
  }

  // A norm in a product's epilogue may write its sum over a term that nothing else reads.
  static const View* spent_term(const Call& norm) {
    const View& term = norm.operands[norm.operands[operand::kNormX] ? operand::kNormX : operand::kNormResidual];
    const bool is_aligned = reinterpret_cast<intptr_t>(term.data) % Arena::kAlignment == 0;
    return term.hold.use_count() == 1 && term.dtype == norm.dtype() && term.is_dense() && is_aligned ? &term : nullptr;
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
  const Routine& routine_;
  const Frame& frame_;
  std::vector<int> reads_;  // Those still to come.
  std::vector<View> values_;
  std::map<int, QuantizedResult> quantized_;  // By slot.
  std::unique_ptr<Call> waiting_;             // For the next step to do its work.
  std::vector<int> views_of_product_;         // The last linear layer's slot, and every view since.
};

}  // namespace

void stop_if_cancelled(const int32_t* cancel) {
  if (cancel != nullptr && __atomic_load_n(cancel, __ATOMIC_RELAXED) != 0) {
    fail(SERRATE_ERROR_CANCELLED, "the run was cancelled");
  }
}

void run_routine(Dispatcher& dispatcher, const Program& program, const Routine& routine, const Frame& frame) {
  Pass pass(dispatcher, program, routine, frame);
  const auto runs = [&](int index) {
    const int symbol = routine.conditions[index];
    return symbol == kAlways || frame.symbols[symbol] != 0;
  };
  for (size_t i = 0; i < routine.steps.size(); ++i) {
    const Step& step = program.steps[routine.steps[i]];
    stop_if_cancelled(frame.cancel);
    if (!runs(routine.steps[i])) {
      pass.skip(step);
      continue;
    }
    const bool is_last = i + 1 == routine.steps.size();
    try {
      pass.run(step, is_last || !runs(routine.steps[i + 1]) ? nullptr : &program.steps[routine.steps[i + 1]], is_last);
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
