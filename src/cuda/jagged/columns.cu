// Softmax, reductions and their gradients: a statistic down each column of a segment, then perhaps a pass that
// applies it.
//
// Work    A block takes one part of the rows (see partition.hpp) and one slice of the columns. `lanes` neighbouring
//         threads span the slice with a vector each, and the block's groups of lanes take rows in turn.
// Passes  The second reads the rows last to first, while the cache still holds them.
// Splits  A piece of a split segment stores its state. A second launch merges those in order and ends the work.
#include "cuda/jagged/column_operations.cuh"
#include "cuda/jagged/jagged.hpp"
#include "cuda/jagged/segments.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kLeastThreads = 64;
constexpr int kBlocksPerProcessor = 3;  // Of the most threads.
constexpr int kMostSliceColumns = 128;
constexpr int kMostLanes = 16;  // When they hold vectors.
constexpr int kSlackSixteenths = 3;
constexpr int kLoadsInFlight = 8;

struct Job {
  ColumnProblem problem;
  Partition partition;
  FaultSink faults;
  void* partials = nullptr;  // [slots, width] states.
  int slices = 0;
  int lane_bits = 0;
  bool is_merge = false;
};

template <class T, int kCount, class Operation>
class Slice {
  using W = Wide<T>;
  using State = ColumnState<W>;
  using Values = Vector<T, kCount>;
  static constexpr int kRows = Operation::kInputs == 2 ? kLoadsInFlight / 2 : kLoadsInFlight;
  static constexpr int kSliceColumns = kCount == 1 ? kWarpSize : kMostLanes * kCount;

 public:
  struct Storage {
    State of_warps[kMostThreads / kWarpSize][kSliceColumns];
    State result[kSliceColumns];
  };

  __device__ __forceinline__ Slice(const Job& job, int slice, Storage& storage)
      : job_(job), storage_(storage), first_column_((slice << job.lane_bits) * kCount) {}

  __device__ __forceinline__ void process(const Piece& piece, int64_t part) {
    const bool ends_here = piece.is_whole() || Operation::kInputs == 0;
    if (ends_here || piece.is_partial()) {
      clear();
      if constexpr (Operation::kInputs > 0) add_rows(piece);
      reduce([&](int column, State state) {
        if (ends_here) return finish(piece, column, state);
        partial(partial_slot(part, piece.begin == 0))[column] = state;
      });
      if (ends_here) apply(piece);
    }
    if constexpr (Operation::kWritesRows) zero_cut_rows(piece);
  }

  __device__ __forceinline__ void merge(const Piece& piece, const Split& split) {
    clear();
    if (is_active()) {
      for (int64_t i = group(); i < split.pieces; i += groups()) {
        const State* const stored = partial(split.slot(i)) + lane() * kCount;
#pragma unroll
        for (int c = 0; c < kCount; ++c) states_[c] = Operation::merge(states_[c], stored[c]);
      }
    }
    reduce([&](int column, State state) { finish(piece, column, state); });
    apply(piece);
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

  // This thread's rows from `row` on, of which kRows are taken at a time.
  struct Batch {
    Values x[kRows];
    Values y[kRows];
    int present;
  };

  __device__ __forceinline__ Batch load(int64_t row, int64_t end) const {
    const ColumnProblem& problem = job_.problem;
    const Values absent = Values::of([](int) { return Operation::kAbsent; });
    const int left = static_cast<int>(lesser<int64_t>(end - row, kRows * kMostThreads));
    Batch batch;
    batch.present = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      batch.x[i] = batch.y[i] = absent;
      if (i * groups() >= left) continue;
      ++batch.present;
      if constexpr (Operation::kInputs >= 1) batch.x[i] = *at(problem.x, row + i * groups());
      if constexpr (Operation::kInputs >= 2) batch.y[i] = *at(problem.y, row + i * groups());
    }
    return batch;
  }

  __device__ __forceinline__ void add_rows(const Piece& piece) {
    if (!is_active()) return;
    const int64_t end = piece.segment.first + piece.used_end();
#pragma unroll 1
    for (int64_t row = piece.segment.first + piece.begin + group(); row < end; row += kRows * groups()) {
      const Batch batch = load(row, end);
#pragma unroll
      for (int c = 0; c < kCount; ++c) {
        W x[kRows];
        W y[kRows];
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          x[i] = batch.x[i][c];
          y[i] = batch.y[i][c];
        }
        Operation::add(states_[c], x, y, batch.present);
      }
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

  __device__ __forceinline__ void finish(const Piece& piece, int column, State state) {
    const ColumnProblem& problem = job_.problem;
    T* const summary =
        static_cast<T*>(problem.summary.data) + piece.index * problem.summary.row_stride + first_column_ + column;
    const bool is_mean =
        problem.operation == ColumnOperation::kMean || problem.operation == ColumnOperation::kMeanBackward;
    state = Operation::finish(
        state, {static_cast<W>(piece.segment.used), Operation::kReadsSummary ? static_cast<W>(*summary) : 0, is_mean});
    if constexpr (Operation::kWritesRows) {
      storage_.result[place(column / kCount, column % kCount)] = state;
    } else {
      *summary = static_cast<T>(state.first);
    }
  }

  __device__ __forceinline__ void apply(const Piece& piece) {
    if constexpr (Operation::kWritesRows) {
      const int64_t rows = piece.used_end() - piece.begin;
      if (!is_active() || rows <= 0) return;
#pragma unroll
      for (int c = 0; c < kCount; ++c) states_[c] = storage_.result[place(lane(), c)];
      const int64_t first = piece.segment.first + piece.begin;
      const int step = kRows * groups();
#pragma unroll 1
      for (int64_t row = first + ((rows - 1) & -int64_t{step}) + group(); row >= first; row -= step) {
        const Batch batch = load(row, first + rows);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          if (i >= batch.present) break;
          const Values result =
              Values::of([&](int c) { return Operation::apply(states_[c], batch.x[i][c], batch.y[i][c]); });
          __stcs(&at(job_.problem.out, row + i * groups())->word, result.word);
        }
      }
    }
  }

  __device__ __forceinline__ void zero_cut_rows(const Piece& piece) const {
    if (!is_active()) return;
#pragma unroll 1
    for (int64_t row = greater(piece.begin, piece.segment.used) + group(); row < piece.end; row += groups()) {
      *at(job_.problem.out, piece.segment.first + row) = {};
    }
  }

  const Job& job_;
  Storage& storage_;
  int first_column_;
  State states_[kCount];
};

template <class T, int kCount, class Operation>
__global__ void __launch_bounds__(kMostThreads, kBlocksPerProcessor) column_kernel(const __grid_constant__ Job job) {
  using Work = Slice<T, kCount, Operation>;
  __shared__ typename Work::Storage storage;
  const Segments& segments = job.problem.segments;
  // The merge starts once the first launch has seen the offsets final, so it searches them before it waits.
  if (job.is_merge) {
    let_next_grid_start();
  } else {
    begin_grid(segments);
  }
  const int part = static_cast<int>(blockIdx.x) / job.slices + (job.is_merge ? 1 : 0);
  Work work(job, static_cast<int>(blockIdx.x) % job.slices, storage);
  const Line line(segments, job.partition);
  const int index = line.has_work(part) ? first_segment(segments, line, part) : -1;
  if (!job.is_merge) {
    if (index >= 0) line.walk(part, index, [&](const Piece& piece) { work.process(piece, part); });
    const Worker worker = grid_worker(static_cast<int>(blockDim.x));
    if (Operation::kWritesRows) zero_outside(segments, job.problem.out, job.problem.width, sizeof(T), worker);
    return check_offsets(segments, job.faults, worker);
  }
  if constexpr (Operation::kInputs > 0) {
    Piece piece = index >= 0 ? line.piece(part, index) : Piece{};
    Split split;
    if (piece.begin > 0 && piece.is_partial()) split = line.split(part, piece);
    // The block of a segment's second piece has a twin, which ends the first piece or writes the segment's row.
    const bool is_twin = blockIdx.y == 0;
    if (is_twin) {
      piece.end = piece.begin;
      piece.begin = 0;
    }
    const bool has_work = split.pieces > 0 && (!is_twin || part == split.first_part + 1);
    // One block waits in any case, so that this grid never ends before the first launch.
    if (has_work || blockIdx.x == 0) wait_for_prior_grid();
    if (has_work) work.merge(piece, split);
  }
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
  // Short segments get small blocks, and so more of them.
  const int64_t mean_rows = lesser<int64_t>(segments.rows / greater<int64_t>(segments.count, 1), 1 << 20);
  const int wanted_threads = 1 << ceil_log2((mean_rows << job.lane_bits) / kLoadsInFlight / 2);
  const int threads = greater(lesser(wanted_threads, kMostThreads), kLeastThreads);
  const int batch_rows = (threads >> job.lane_bits) * kLoadsInFlight;
  const int64_t blocks = int64_t{kBlocksPerProcessor} * kMostThreads / threads * launch.context.processors();
  const int64_t slots = partials.bytes / (problem.width * static_cast<int64_t>(sizeof(ColumnState<Wide<T>>)));
  job.partition.segment_cost = batch_rows / 2;
  job.partition.least_share = 2 * batch_rows;
  job.partition.slack_sixteenths = kSlackSixteenths;
  job.partition.choose_parts(lesser(blocks / job.slices, slots / 2 + 1), segments);

  constexpr auto kKernel = column_kernel<T, kCount, Operation<T>>;
  launch_kernel<kKernel>(launch, {dim3(job.partition.parts * job.slices), threads}, job);
  if (Operation<T>::kInputs == 0 || job.partition.parts == 1) return;
  job.is_merge = true;
  const dim3 merges((job.partition.parts - 1) * job.slices, Operation<T>::kWritesRows ? 2 : 1);
  launch_kernel<kKernel>(launch, {merges, threads}, job);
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
  const int64_t most_blocks = int64_t{kBlocksPerProcessor} * kMostThreads / kLeastThreads * context.processors();
  const int64_t state_bytes = 2 * greater(size_of(problem.dtype), 4);
  const int64_t bytes = 2 * most_blocks * lesser<int64_t>(problem.width, kMostSliceColumns) * state_bytes;
  return {arena.take<char>(bytes), bytes};
}

void jagged(const Launch& launch, const ColumnProblem& problem, const Partials& plan) {
  if (problem.width == 0) return launch_offsets_check(launch, problem.segments);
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
