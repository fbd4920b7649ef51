// Softmax, reductions and their gradients: a statistic down each column of a segment, then perhaps a pass that
// applies it.
//
// Work    A block takes one slice of the columns. `lanes` neighbouring threads span it with a vector each, and the
//         block's groups of lanes take rows in turn. The first blocks share the long segments by rows (see
//         partition.hpp). Each of the others takes one short segment, and the hardware deals them out as room appears.
// Cache   Rows pass through shared memory a chunk at a time, each thread's in places of its own. The second pass starts
//         with the last chunk, which is still there, so a segment that fits is read once.
// Splits  A span of a split segment stores its state. A second launch merges those in order and ends the work.
#include "cuda/jagged/column_operations.cuh"
#include "cuda/jagged/jagged.hpp"
#include "cuda/jagged/segments.cuh"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kLeastThreads = 64;
constexpr int kBlocksPerProcessor = 3;  // Of the most threads.
constexpr int kLongBlocksPerProcessor = 2;
constexpr int kMostSliceColumns = 64;
constexpr int kMostLanes = 8;       // When they hold vectors.
constexpr int kCachedVectors = 16;  // For each thread.
constexpr int kLongChunks = 2;      // A segment of more is long.
constexpr int kRows = 4;            // That a thread takes in at once.
constexpr int64_t kMostShortBlocks = 1 << 30;

struct Job {
  ColumnProblem problem;
  Partition partition;
  FaultSink faults;
  void* partials = nullptr;  // [slots, width] states.
  int slices = 0;
  int long_blocks = 0;
  int long_rows = 0;
  int thread_rows = 0;  // Of one chunk.
  int lane_bits = 0;
  bool is_merge = false;
};

template <class T, int kCount, class Operation>
class Slice {
  using W = Wide<T>;
  using State = ColumnState<W>;
  using Values = Vector<T, kCount>;
  using Packed = Word<sizeof(Values)>;
  static constexpr int kSliceColumns = kCount == 1 ? kWarpSize : kMostLanes * kCount;

 public:
  struct Storage {
    State of_warps[kMostThreads / kWarpSize][kSliceColumns];
    State result[kSliceColumns];
  };

  __device__ __forceinline__ Slice(const Job& job, int slice, Storage& storage, void* cache)
      : job_(job),
        storage_(storage),
        cache_(static_cast<Packed*>(cache) + threadIdx.x),
        first_column_((slice << job.lane_bits) * kCount) {}

  __device__ __forceinline__ void process(const Span& span, int64_t part) {
    const bool ends_here = span.is_whole() || Operation::kInputs == 0;
    if (ends_here || span.is_partial()) {
      clear();
      if constexpr (Operation::kInputs > 0) add_rows(span);
      reduce([&](int column, State state) {
        if (ends_here) return finish(span, column, state);
        partial(partial_slot(part, span.begin == 0))[column] = state;
      });
      if (ends_here) apply(span, true);
    }
    if constexpr (Operation::kWritesRows) zero_cut_rows(span);
  }

  __device__ __forceinline__ void merge(const Span& span, const Split& split) {
    clear();
    if (is_active()) {
#pragma unroll 2
      for (int64_t i = group(); i < split.spans; i += groups()) {
        const State* const stored = partial(split.slot(i)) + lane() * kCount;
#pragma unroll
        for (int c = 0; c < kCount; ++c) states_[c] = Operation::merge(states_[c], stored[c]);
      }
    }
    reduce([&](int column, State state) { finish(span, column, state); });
    apply(span, false);
  }

 private:
  __device__ __forceinline__ int lanes() const { return 1 << job_.lane_bits; }
  __device__ __forceinline__ int lane() const { return static_cast<int>(threadIdx.x) & (lanes() - 1); }
  __device__ __forceinline__ int groups() const { return static_cast<int>(blockDim.x) >> job_.lane_bits; }
  __device__ __forceinline__ int group() const { return static_cast<int>(threadIdx.x) >> job_.lane_bits; }
  __device__ __forceinline__ bool is_active() const { return first_column_ + lane() * kCount < job_.problem.width; }

  __device__ __forceinline__ State* partial(int64_t slot) const {
    return static_cast<State*>(job_.partials) + slot * job_.problem.width + first_column_;
  }

  __device__ __forceinline__ Values* at(const Rows& tensor, int64_t row) const {
    return reinterpret_cast<Values*>(static_cast<T*>(tensor.data) + row * tensor.row_stride + first_column_) + lane();
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (State& state : states_) state = {Operation::kAbsent, 0};
  }

  __device__ __forceinline__ int chunk_rows() const { return job_.thread_rows * groups(); }

  // This thread's rows of one chunk: `count` of them from `row` on, a group apart.
  struct Chunk {
    int64_t row;
    int count;
  };

  // Chunks are counted back from the span's end, so that the one that stays in the cache is full.
  __device__ __forceinline__ Chunk chunk_until(const Span& span, int64_t end) const {
    const int rows = static_cast<int>(lesser<int64_t>(end - span.begin, chunk_rows()));
    return {span.segment.first + end - rows + group(), (rows - group() + groups() - 1) >> (__ffs(groups()) - 1)};
  }

  __device__ __forceinline__ Packed& cached(int input, int index) const {
    return cache_[(index * Operation::kInputs + input) * blockDim.x];
  }

  __device__ __forceinline__ void fetch(Chunk chunk) const {
#pragma unroll
    for (int input = 0; input < Operation::kInputs; ++input) {
      const Rows& tensor = input == 0 ? job_.problem.x : job_.problem.y;
      const auto* source = reinterpret_cast<const T*>(at(tensor, chunk.row));
      const int64_t step = groups() * tensor.row_stride;
      if constexpr (sizeof(Values) >= 4) {
#pragma unroll 4
        for (int i = 0; i < chunk.count; ++i, source += step) {
          copy_async<sizeof(Values)>(shared_address(&cached(input, i)), source, true);
        }
      } else {
#pragma unroll 8
        for (int i = 0; i < chunk.count; ++i, source += step)
          cached(input, i) = __ldcg(reinterpret_cast<const uint16_t*>(source));
      }
    }
    commit_copies();
    wait_copies<0>();
  }

  __device__ __forceinline__ void add_chunk(Chunk chunk) {
    const Packed absent = Values::of([](int) { return Operation::kAbsent; }).word();
#pragma unroll 1
    for (int first = 0; first < chunk.count; first += kRows) {
      Packed xs[kRows];
      Packed ys[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        xs[i] = ys[i] = absent;
        if (first + i >= chunk.count) continue;
        xs[i] = cached(0, first + i);
        if constexpr (Operation::kInputs == 2) ys[i] = cached(1, first + i);
      }
#pragma unroll
      for (int c = 0; c < kCount; ++c) {
        W x[kRows];
        W y[kRows];
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          x[i] = Values::from_word(xs[i])[c];
          y[i] = Values::from_word(ys[i])[c];
        }
        Operation::add(states_[c], x, y, chunk.count - first);
      }
    }
  }

  __device__ __forceinline__ void add_rows(const Span& span) {
    const int64_t rows = span.used_end() - span.begin;
    if (!is_active() || rows <= 0) return;
#pragma unroll 1
    for (int64_t end = span.begin + ((rows - 1) & (chunk_rows() - 1)) + 1; end <= span.used_end();
         end += chunk_rows()) {
      const Chunk chunk = chunk_until(span, end);
      fetch(chunk);
      add_chunk(chunk);
    }
  }

  // Merges the groups' states in a fixed order, and calls take(column, state) once for each column of the slice.
  template <class Take>
  __device__ __forceinline__ void reduce(Take take) {
    if constexpr (Operation::kInputs > 0) {
#pragma unroll 1
      for (int distance = lanes(); distance < kWarpSize; distance *= 2) {
#pragma unroll
        for (State& state : states_) {
          state = Operation::merge(state, {__shfl_down_sync(kAllLanes, state.first, distance),
                                           __shfl_down_sync(kAllLanes, state.second, distance)});
        }
      }
      if (lane_index() < lanes()) {
#pragma unroll
        for (int c = 0; c < kCount; ++c) storage_.of_warps[threadIdx.x / kWarpSize][place(lane(), c)] = states_[c];
      }
    }
    __syncthreads();
#pragma unroll 1
    for (int index = static_cast<int>(threadIdx.x); index < lanes() * kCount; index += static_cast<int>(blockDim.x)) {
      const int column = (index & (lanes() - 1)) * kCount + (index >> job_.lane_bits);
      State state = {Operation::kAbsent, 0};
      if constexpr (Operation::kInputs > 0) {
        state = storage_.of_warps[0][index];
#pragma unroll 1
        for (int warp = 1; warp < blockDim.x / kWarpSize; ++warp) {
          state = Operation::merge(state, storage_.of_warps[warp][index]);
        }
      }
      if (first_column_ + column < job_.problem.width) take(column, state);
    }
    __syncthreads();
  }

  // Where a lane's element stands in shared memory: neighbouring lanes in neighbouring banks.
  __device__ __forceinline__ int place(int lane, int element) const { return (element << job_.lane_bits) + lane; }

  __device__ __forceinline__ void finish(const Span& span, int column, State state) {
    const ColumnProblem& problem = job_.problem;
    T* const summary =
        static_cast<T*>(problem.summary.data) + span.index * problem.summary.row_stride + first_column_ + column;
    const bool is_mean =
        problem.operation == ColumnOperation::kMean || problem.operation == ColumnOperation::kMeanBackward;
    state = Operation::finish(
        state, {static_cast<W>(span.segment.used), Operation::kReadsSummary ? static_cast<W>(*summary) : 0, is_mean});
    if constexpr (Operation::kWritesRows) {
      storage_.result[place(column / kCount, column % kCount)] = state;
    } else {
      *summary = static_cast<T>(state.first);
    }
  }

  __device__ __forceinline__ void apply(const Span& span, bool holds_last_chunk) {
    if constexpr (Operation::kWritesRows) {
      if (!is_active()) return;
#pragma unroll
      for (int c = 0; c < kCount; ++c) states_[c] = storage_.result[place(lane(), c)];
      const int64_t step = groups() * job_.problem.out.row_stride;
#pragma unroll 1
      for (int64_t end = span.used_end(); end > span.begin; end -= chunk_rows(), holds_last_chunk = false) {
        const Chunk chunk = chunk_until(span, end);
        if (!holds_last_chunk) fetch(chunk);
        auto* target = reinterpret_cast<T*>(at(job_.problem.out, chunk.row));
#pragma unroll 2
        for (int i = 0; i < chunk.count; ++i, target += step) {
          const Values x = Values::from_word(Operation::kInputs >= 1 ? cached(0, i) : Packed{});
          const Values y = Values::from_word(Operation::kInputs >= 2 ? cached(1, i) : Packed{});
          __stcg(reinterpret_cast<Packed*>(target),
                 Values::of([&](int c) { return Operation::apply(states_[c], x[c], y[c]); }).word());
        }
      }
    }
  }

  __device__ __forceinline__ void zero_cut_rows(const Span& span) const {
    if (!is_active()) return;
#pragma unroll 1
    for (int64_t row = greater(span.begin, span.segment.used) + group(); row < span.end; row += groups()) {
      *at(job_.problem.out, span.segment.first + row) = {};
    }
  }

  const Job& job_;
  Storage& storage_;
  Packed* cache_;
  int first_column_;
  State states_[kCount];
};

// Ends what the first launch left of split segments.
template <class Work>
__device__ __forceinline__ void merge_spans(const Job& job, Work& work) {
  // This grid starts once the first launch has seen the offsets final, so it searches them before it waits.
  let_next_grid_start();
  const int part = static_cast<int>(blockIdx.x) / job.slices + 1;
  const Line line(job.problem.segments, job.partition);
  Span span = line.has_work(part) ? line.span(part, first_segment(job.problem.segments, line, part)) : Span{};
  Split split;
  if (span.begin > 0 && span.is_partial() && span.segment.length > job.long_rows) split = line.split(part, span);
  // The block of a segment's second span has a twin, which ends the first span or writes the segment's row.
  const bool is_twin = blockIdx.y == 0;
  if (is_twin) {
    span.end = span.begin;
    span.begin = 0;
  }
  const bool has_work = split.spans > 0 && (!is_twin || part == split.first_part + 1);
  // One block waits in any case, so that this grid never ends before the first launch.
  if (has_work || blockIdx.x == 0) wait_for_prior_grid();
  if (has_work) work.merge(span, split);
}

template <class T, int kCount, class Operation>
__global__ void __launch_bounds__(kMostThreads, kBlocksPerProcessor) column_kernel(const __grid_constant__ Job job) {
  using Work = Slice<T, kCount, Operation>;
  __shared__ typename Work::Storage storage;
  extern __shared__ uint4 cache[];
  const Segments& segments = job.problem.segments;
  const int unit = static_cast<int>(blockIdx.x) / job.slices;
  Work work(job, static_cast<int>(blockIdx.x) % job.slices, storage, cache);
  if (job.is_merge) {
    if constexpr (Operation::kInputs > 0) merge_spans(job, work);
    return;
  }
  begin_grid(segments);
  if (static_cast<int>(blockIdx.x) >= job.long_blocks) {
    const int parts = static_cast<int>(job.partition.parts);
#pragma unroll 1
    for (int64_t index = unit - parts; index < segments.count; index += gridDim.x / job.slices - parts) {
      const int64_t first = clamped_offset(segments, index);
      const int64_t length = clamped_offset(segments, index + 1) - first;
      if (length < 0 || length > job.long_rows) continue;
      work.process({index, {first, length, lesser(length, segments.max_length)}, 0, length}, 0);
    }
    return;
  }
  const Worker worker{grid_worker(static_cast<int>(blockDim.x)).index, int64_t{job.long_blocks} * blockDim.x};
  check_offsets(segments, job.faults, worker);
  if (const Line line(segments, job.partition); line.has_work(unit)) {
    line.walk(unit, first_segment(segments, line, unit), [&](const Span& span) {
      if (span.segment.length > job.long_rows) work.process(span, unit);
    });
  }
  if (Operation::kWritesRows) zero_outside(segments, job.problem.out, job.problem.width, sizeof(T), worker);
}

int ceil_log2(int64_t value) {
  int bits = 0;
  while (int64_t{1} << bits < value) ++bits;
  return bits;
}

template <class T, int kCount, template <class> class Operation>
void launch_with(const Launch& launch, const ColumnProblem& problem, const Partials& partials) {
  const Segments& segments = problem.segments;
  Job job{problem, {}, launch.faults, partials.data};
  const int64_t vectors = problem.width / kCount;
  job.lane_bits = ceil_log2(lesser<int64_t>(vectors, kCount == 1 ? kWarpSize : kMostLanes));
  job.slices = static_cast<int>(ceil_div(vectors, int64_t{1} << job.lane_bits));
  constexpr int kInputs = Operation<T>::kInputs;
  job.thread_rows = kCachedVectors / greater(kInputs, 1);
  // Short segments get small blocks, and so more of them. A chunk is to hold about twice the mean length.
  const int64_t mean_rows = lesser<int64_t>(segments.rows / greater<int64_t>(segments.count, 1), 1 << 20);
  const int wanted_threads = 1 << ceil_log2((mean_rows << job.lane_bits) * 3 / 2 / job.thread_rows);
  const int threads = greater(lesser(wanted_threads, kMostThreads), kLeastThreads);
  job.long_rows = kLongChunks * kCachedVectors * (threads >> job.lane_bits);
  const int64_t blocks = int64_t{kLongBlocksPerProcessor} * kMostThreads / threads * launch.context.processors();
  const int64_t slots = partials.bytes / (problem.width * static_cast<int64_t>(sizeof(ColumnState<Wide<T>>)));
  job.partition.least_share = job.long_rows / kLongChunks;
  job.partition.slack_sixteenths = 8;
  job.partition.choose_parts(lesser(blocks / job.slices, slots / 2 + 1), segments);
  job.long_blocks = static_cast<int>(job.partition.parts * job.slices);
  const int64_t short_blocks = lesser(segments.count, kMostShortBlocks / job.slices) * job.slices;

  constexpr auto kKernel = column_kernel<T, kCount, Operation<T>>;
  constexpr int kThreadBytes = kInputs == 0 ? 0 : kCachedVectors * sizeof(Vector<T, kCount>);
  resident_blocks<kKernel>(launch.context, kMostThreads, kMostThreads * kThreadBytes);
  const int shared_bytes = threads * kThreadBytes;
  launch_kernel<kKernel>(launch, {dim3(job.long_blocks + short_blocks), threads, shared_bytes}, job);
  if (kInputs == 0 || job.partition.parts == 1) return;
  job.is_merge = true;
  const dim3 merges(job.long_blocks - job.slices, Operation<T>::kWritesRows ? 2 : 1);
  launch_kernel<kKernel>(launch, {merges, threads, Operation<T>::kWritesRows ? shared_bytes : 0}, job);
}

template <template <class> class Operation>
void launch_operation(const Launch& launch, const ColumnProblem& problem, const Partials& partials) {
  const bool has_vectors = common_alignment(problem.dtype, problem.width, {problem.x, problem.y, problem.out}) == 16;
  with_float_type(problem.dtype, [&]<class T>(T) {
    if constexpr (!std::is_same_v<T, double>) {
      if (has_vectors) return launch_with<T, 16 / sizeof(T), Operation>(launch, problem, partials);
    }
    launch_with<T, 1, Operation>(launch, problem, partials);
  });
}

}  // namespace

Partials plan_jagged(const Context& context, const ColumnProblem& problem, Arena& arena) {
  const int64_t most_blocks = int64_t{kLongBlocksPerProcessor} * kMostThreads / kLeastThreads * context.processors();
  const int64_t state_bytes = 2 * greater(size_of(problem.dtype), 4);
  const int64_t bytes = 2 * most_blocks * lesser<int64_t>(problem.width, kMostSliceColumns) * state_bytes;
  return {arena.take<char>(bytes), bytes};
}

void jagged(const Launch& launch, const ColumnProblem& problem, const Partials& plan) {
  if (problem.has_no_output()) return launch_offsets_check(launch, problem.segments);
  switch (problem.operation) {
    case ColumnOperation::kSum:
    case ColumnOperation::kMean:
      return launch_operation<SumOperation>(launch, problem, plan);
    case ColumnOperation::kMax:
      return launch_operation<MaxOperation>(launch, problem, plan);
    case ColumnOperation::kSoftmax:
      return launch_operation<SoftmaxOperation>(launch, problem, plan);
    case ColumnOperation::kSoftmaxBackward:
      return launch_operation<SoftmaxBackwardOperation>(launch, problem, plan);
    case ColumnOperation::kSumBackward:
    case ColumnOperation::kMeanBackward:
      return launch_operation<SpreadOperation>(launch, problem, plan);
    case ColumnOperation::kMaxBackward:
      return launch_operation<MaxBackwardOperation>(launch, problem, plan);
  }
}

}  // namespace serrate::cuda
