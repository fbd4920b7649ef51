// A run first counts the tokens of each mask, which fixes every size. It then measures its buffer, unless it knows
// these sizes, and computes. On a GPU a small run is captured when its sizes come a second time, and replayed from then
// on.
#include "graph/executor/executor.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/runtime/contexts.hpp"
#include "cuda/runtime/pools.hpp"
#include "cuda/runtime/replay.hpp"
#include "graph/executor/steps.hpp"
#include "graph/executor/workspace.hpp"

namespace serrate::graph {
namespace {

// A run is small if it has at most so many tokens, and so many bytes to copy to and from a graph's fixed addresses.
constexpr int64_t kMostSmallTokens = 4096;
constexpr int64_t kMostSmallBytes = int64_t{8} << 20;
// Computing this many padded rows takes less time than waiting for the count.
constexpr int64_t kMostUncountedRows = 64;
// One host thread computes this many elements in a few hundred microseconds. Beyond that, waiting for a GPU is faster.
constexpr int64_t kMostHostElements = 1 << 16;

// Rounds up by at most an eighth, so that a few graphs serve every count.
int64_t bucket_of(int64_t tokens) {
  return round_up(tokens,
                  greater<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens))) / 8, 16));
}

View view_of(const Tensor& tensor) {
  return View::dense(tensor.data(), tensor.dtype(), {tensor.raw().shape, tensor.raw().shape + tensor.rank()});
}

class Run {
 public:
  Run(const Context& context, const Program& program, Workspace& workspace, std::span<const Tensor> inputs,
      std::span<const Tensor> outputs, Integers symbols, const RunOptions& options)
      : context_(context),
        program_(program),
        workspace_(workspace),
        inputs_(inputs),
        outputs_(outputs),
        symbols_(std::move(symbols)),
        cancel_(options.cancel),
        stream_(options.stream),
        deferred_fault_(options.deferred_fault),
        has_whole_gpu_(has_whole_gpu()) {}

  void complete() {
    stop_if_cancelled(cancel_);
    for (size_t i = 0; i < program_.counts.size(); ++i) symbols_[program_.counts[i].symbol] = count_rows(i);
    const bool is_small = has_whole_gpu_ && has_small_sizes();
    if (is_small) {
      for (const Count& count : program_.counts) {
        symbols_[count.symbol] = lesser(bucket_of(symbols_[count.symbol]), padded_rows(count));
      }
    }
    const bool waits = std::ranges::any_of(outputs_, [&](const Tensor& output) { return is_remote(output); });
    compute({program_.whole, -1, is_small, waits && deferred_fault_ == nullptr});
  }

 private:
  struct Job {
    const Routine& routine;
    int64_t count;  // Which Count it is, or -1 for the whole program.
    bool replays;
    bool waits;  // Then it throws its own faults.
  };

  bool is_remote(const Tensor& tensor) const {
    return context_.is_cuda() && tensor.raw().device_type == SERRATE_DEVICE_CPU;
  }
  bool reads(const Routine& routine, size_t input) const { return routine.reads[program_.inputs[input]] > 0; }
  int64_t padded_rows(const Count& count) const { return count_elements(evaluate(count.mask_shape, symbols_)); }

  // A graph's kernels run in the context that they were captured in, and so would leave a green one. Nor could a
  // chain count on enough multiprocessors there.
  bool has_whole_gpu() const {
    if constexpr (cuda::kBuilt) return context_.is_cuda() && !cuda::is_green(stream_);
    return false;
  }

  bool has_small_sizes() const {
    int64_t tokens = 0, bytes = 0;
    for (const Count& count : program_.counts) tokens += symbols_[count.symbol];
    for (const auto tensors : {inputs_, outputs_}) {
      for (const Tensor& tensor : tensors) bytes += tensor.span_bytes();
    }
    return tokens <= kMostSmallTokens && bytes <= kMostSmallBytes;
  }

  // The packed rows that a mask needs.
  int64_t count_rows(size_t index) {
    const Count& count = program_.counts[index];
    if (context_.is_cuda() && padded_rows(count) <= kMostUncountedRows) return padded_rows(count);
    const auto computes = [&](int step) { return !is_view(program_.steps[step].op); };
    const int64_t passes = std::ranges::count_if(count.routine.steps, computes) - 1;  // Counting itself is quick.
    bool is_on_host = count.suits_host && passes * padded_rows(count) <= kMostHostElements;
    for (size_t i = 0; i < inputs_.size(); ++i) is_on_host &= !reads(count.routine, i) || is_remote(inputs_[i]);
    if (is_on_host) return count_on_host(count);
    compute({count.routine, static_cast<int64_t>(index), false, true});
    return workspace_.mailbox().count;
  }

  int64_t count_on_host(const Count& count) const {
    int32_t tokens = 0;
    Frame frame{symbols_, {}, {}, &tokens, true};
    for (const Tensor& input : inputs_) frame.inputs.push_back(view_of(input));
    run_on_host(program_, count.routine, frame);
    return tokens;
  }

  bool is_staged(const Job& job, const Tensor& tensor) const { return job.replays || is_remote(tensor); }

  // Everything that the buffer's layout and a graph depend on.
  Integers key_of(const Job& job) const {
    Integers key = symbols_;
    key.insert(key.end(), {job.count, job.replays, job.waits, has_whole_gpu_});
    const bool has_addresses = job.replays && deferred_fault_ != nullptr;
    key.push_back(has_addresses ? reinterpret_cast<intptr_t>(deferred_fault_) : 0);
    for (const auto tensors : {inputs_, outputs_}) {
      for (const Tensor& tensor : tensors) key.push_back(has_addresses ? tensor.raw().address : is_staged(job, tensor));
    }
    return key;
  }

  Frame make_frame(const Job& job, Dispatcher& dispatcher) const {
    const auto place = [&](const Tensor& tensor) {
      View view = view_of(tensor);
      return is_staged(job, tensor) ? dispatcher.allocate(view.dtype, std::move(view.shape)) : view;
    };
    Frame frame{symbols_, {}, {}};
    if (!context_.is_cuda()) frame.cancel = cancel_;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      frame.inputs.push_back(reads(job.routine, i) ? place(inputs_[i]) : View());
    }
    if (job.count >= 0) {
      frame.count = &workspace_.mailbox().count;
    } else {
      for (const Tensor& output : outputs_) frame.outputs.push_back(place(output));
    }
    return frame;
  }

  void compute(const Job& job) {
    Workspace::Plan& plan = workspace_.plan_for(key_of(job));
    if (plan.bytes < 0) {
      Dispatcher measuring(context_, has_whole_gpu_);
      run_routine(measuring, program_, job.routine, make_frame(job, measuring));
      plan.bytes = measuring.peak_bytes();
    }
    void* memory = workspace_.reserve(plan.bytes);
    SERRATE_IF_CUDA (context_) return compute_on_gpu(job, plan, memory);
    Dispatcher dispatcher(context_, memory, nullptr, nullptr);
    run_routine(dispatcher, program_, job.routine, make_frame(job, dispatcher));
  }

  void compute_on_gpu(const Job& job, Workspace::Plan& plan, void* memory) {
    Fault* faults = job.waits ? &workspace_.mailbox().fault : deferred_fault_ ? deferred_fault_ : context_.fault_record;
    // The graph of a deferred run holds its copies too, so that the run is one launch.
    const bool graph_copies = deferred_fault_ != nullptr;
    if (job.replays && plan.graph == nullptr && workspace_.makes_room_for_graph(plan)) {
      plan.graph = cuda::capture_graph(workspace_.capture_stream(), [&] {
        Dispatcher capturing(context_, memory, workspace_.capture_stream(), faults, plan.bytes, has_whole_gpu_);
        const Frame frame = make_frame(job, capturing);
        if (graph_copies) copy_in(job, frame, capturing);
        run_routine(capturing, program_, job.routine, frame);
        if (graph_copies) copy_out(job, frame, capturing);
      });
      plan.failed_captures += plan.graph == nullptr;
    }
    if (plan.graph != nullptr && graph_copies) return cuda::launch_graph(plan.graph.get(), stream_);
    Dispatcher dispatcher(context_, memory, stream_, faults, plan.bytes, has_whole_gpu_);
    const Frame frame = make_frame(job, dispatcher);
    try {
      // Host inputs may be read later, and the caller may change them on return.
      const bool awaits_upload = copy_in(job, frame, dispatcher) && !job.waits && deferred_fault_ == nullptr;
      if (awaits_upload) cuda::record_event(workspace_.uploaded(), stream_);
      if (plan.graph != nullptr) {
        cuda::launch_graph(plan.graph.get(), stream_);
      } else {
        run_routine(dispatcher, program_, job.routine, frame);
      }
      copy_out(job, frame, dispatcher);
      if (awaits_upload) cuda::wait_for_event(workspace_.uploaded());
    } catch (const std::exception&) {
      cuda::synchronize(stream_);
      workspace_.mailbox().fault = {};
      throw;
    }
    if (!job.waits) return;
    cuda::synchronize(stream_);
    if (const Fault fault = std::exchange(*faults, {})) throw_fault(fault);
  }

  // A kernel can reach a deferred run's tensors, and starts sooner than a copy engine.
  bool needs_transfer(const Job& job, const Tensor& tensor) const {
    return is_remote(tensor) && !(job.replays && deferred_fault_ != nullptr);
  }

  // Returns whether any came from the host.
  bool copy_in(const Job& job, const Frame& frame, Dispatcher& dispatcher) const {
    bool reads_host = false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!frame.inputs[i] || !is_staged(job, inputs_[i])) continue;
      if (needs_transfer(job, inputs_[i])) {
        workspace_.transfers().upload(frame.inputs[i].data, inputs_[i].data(), inputs_[i].span_bytes(), stream_);
        reads_host = true;
      } else {
        dispatcher.copy(view_of(inputs_[i]), frame.inputs[i]);
      }
    }
    return reads_host;
  }

  void copy_out(const Job& job, const Frame& frame, Dispatcher& dispatcher) const {
    for (size_t i = 0; i < frame.outputs.size(); ++i) {
      if (needs_transfer(job, outputs_[i])) {
        workspace_.transfers().download(outputs_[i].data(), frame.outputs[i].data, outputs_[i].span_bytes(), stream_);
      } else if (job.replays) {
        dispatcher.copy(frame.outputs[i], view_of(outputs_[i]));
      }
    }
  }

  const Context& context_;
  const Program& program_;
  Workspace& workspace_;
  std::span<const Tensor> inputs_, outputs_;
  Integers symbols_;
  const int32_t* cancel_;
  void* stream_;
  Fault* deferred_fault_;
  bool has_whole_gpu_;
};

}  // namespace

struct Executor::State {
  std::shared_ptr<const Context> context;
  Program program;
  WorkspacePool workspaces;  // Last, so that its work ends before the weights go.
};

Executor::Executor(std::shared_ptr<const Context> context, const Graph& graph, const ExecutorOptions& options,
                   WeightLoader& loader)
    : state_(new State{context, {context, graph, options, loader}, WorkspacePool(context)}) {}

Executor::~Executor() = default;

void Executor::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, Integers symbols,
                   const RunOptions& options) const {
  WorkspacePool::Lease lease(state_->workspaces, options.stream);
  Run(*state_->context, state_->program, lease.workspace(), inputs, outputs, std::move(symbols), options).complete();
}

void Executor::trim() const { state_->workspaces.trim(); }

serrate_allocator_statistics Executor::memory_statistics() const { return state_->workspaces.statistics(); }

}  // namespace serrate::graph
