// Softmax, reductions and their gradients: a statistic down each column of a segment, then perhaps a pass that
// applies it.
//
// Work    A block takes one slice of the columns. `lanes` neighbouring threads span it with a vector each, and the
//         block's groups of lanes take rows in turn. The first blocks share the long segments by rows (see
//         partition.hpp). Each of the others takes one short segment, and the hardware deals them out as room appears.
// Cache   Rows pass through shared memory a chunk at a time, each thread's in places of its own. The second pass starts
//         with the last chunk, which is still there, so a segment that fits is read once.
//         A reduction has no second pass, and no cache.
// Splits  A span of a split segment stores its state. A second launch merges those in order and ends the work.
#include <array>
#include <utility>

#include "cuda/jagged/column_operations.cuh"
#include "cuda/jagged/jagged.hpp"
#include "cuda/jagged/segments.cuh"
#include "cuda/ptx/divisor.hpp"
#include "cuda/ptx/shared_tile.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kMostThreads = 256;
constexpr int kLeastThreads = 64;
constexpr int kLongThreads = 384;  // On a multiprocessor, for the long segments.
constexpr int kMostSliceColumns = 64;
constexpr int kMostLanes = 8;        // When they hold vectors.
constexpr int kCachedVectors = 16;   // For each thread.
constexpr int kStreamedVectors = 8;  // That a thread loads at once, where nothing is cached.
constexpr int kLongChunks = 3;       // A segment of more is long.
constexpr int64_t kMostShortBlocks = 1 << 30;

struct Job {
  ColumnProblem problem;
  Partition partition;
  FaultSink faults;
  void* partials = nullptr;  // [slots, width] states.
  Divisor slices;
  int long_blocks = 0;
  int short_units = 0;  // From one of a block's short segments to its next.
  int long_rows = 0;
  int lane_bits = 0;
  int group_bits = 0;
  bool is_merge = false;
};

// A block spends as many instructions around its rows as on them, so a span's rows are counted in 32 bits.
template <class T, int kCount, class Operation>
class Slice {
  using W = Wide<T>;
  using State = ColumnState<W>;
  using Values = Vector<T, kCount>;
  using Packed = Word<sizeof(Values)>;
  static constexpr int kSliceColumns = kCount == 1 ? kWarpSize : kMostLanes * kCount;
  static constexpr int kInputs = Operation::kInputs;
  static constexpr int kChunk = Operation::kWritesRows ? kCachedVectors / greater(kInputs, 1) : kStreamedVectors;

 public:
  struct Storage {
    State of_warps[kMostThreads / kWarpSize][kSliceColumns];
    State result[kSliceColumns];
  };

  __device__ __forceinline__ Slice(const Job& job, int slice, Storage& storage, void* cache)
      : job_(job),
        storage_(storage),
        cache_(static_cast<Packed*>(cache) + threadIdx.x / kWarpSize * (kCachedVectors * kWarpSize) + lane_index()),
        first_column_((slice << job.lane_bits) * kCount) {}

  __device__ __forceinline__ void process(const Span& span, int64_t part) {
    const bool ends_here = span.is_whole() || kInputs == 0;
    if (ends_here || span.is_partial()) {
      const OwnRows rows = rows_of(span);
      clear();
      if constexpr (kInputs > 0) add_rows(rows);
      reduce([&](int column, State state) {
        if (ends_here) return finish(span, column, state);
        partial(partial_slot(part, span.begin == 0))[column] = state;
      });
      if (ends_here) apply(rows, true);
    }
    if (Operation::kWritesRows && span.end > span.segment.used) zero_cut_rows(span);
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
    if constexpr (Operation::kWantsGreatest) share_greatest();
    reduce([&](int column, State state) { finish(span, column, state); });
    apply(rows_of(span), false);
  }

 private:
  // This thread's: `count` of them from `first` on, a group apart.
  struct OwnRows {
    int64_t first;
    int count;
    bool are_one_chunk;  // Those of every thread.
  };

  __device__ __forceinline__ int lanes() const { return 1 << job_.lane_bits; }
  __device__ __forceinline__ int lane() const { return static_cast<int>(threadIdx.x) & (lanes() - 1); }
  __device__ __forceinline__ int groups() const { return 1 << job_.group_bits; }
  __device__ __forceinline__ int group() const { return static_cast<int>(threadIdx.x) >> job_.lane_bits; }
  __device__ __forceinline__ int width() const { return static_cast<int>(job_.problem.width); }
  __device__ __forceinline__ bool is_active() const { return first_column_ + lane() * kCount < width(); }

  // No share of a tensor that fits in memory has 2^30 rows. Bad offsets may give one, which is then cut.
  __device__ __forceinline__ OwnRows rows_of(const Span& span) const {
    const int rows = static_cast<int>(lesser<int64_t>(greater<int64_t>(span.used_end() - span.begin, 0), 1 << 30));
    return {span.segment.first + span.begin + group(),
            is_active() ? (rows - group() + groups() - 1) >> job_.group_bits : 0, rows <= kChunk << job_.group_bits};
  }

  __device__ __forceinline__ State* partial(int64_t slot) const {
    return static_cast<State*>(job_.partials) + slot * job_.problem.width + first_column_;
  }

  // Steps through this thread's rows of a tensor.
  struct Cursor {
    char* address;
    int64_t step;

    __device__ __forceinline__ Packed* next() {
      return reinterpret_cast<Packed*>(std::exchange(address, address + step));
    }
  };

  __device__ __forceinline__ Cursor cursor(const Rows& tensor, int64_t row) const {
    return {reinterpret_cast<char*>(static_cast<T*>(tensor.data) + row * tensor.row_stride + first_column_ +
                                    lane() * kCount),
            tensor.row_stride * int64_t{sizeof(T)} << job_.group_bits};
  }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (State& state : states_) state = {Operation::kAbsent, 0};
  }

  __device__ __forceinline__ Packed& cached(int input, int index) const {
    return cache_[(index * kInputs + input) * kWarpSize];
  }

  // `count` of the thread's rows, from its `first` on.
  __device__ __forceinline__ void fetch(OwnRows rows, int first, int count) const {
#pragma unroll
    for (int input = 0; input < kInputs; ++input) {
      Cursor source =
          cursor(input == 0 ? job_.problem.x : job_.problem.y, rows.first + (int64_t{first} << job_.group_bits));
      if constexpr (sizeof(Values) >= 4) {
#pragma unroll 4
        for (int i = 0; i < count; ++i)
          copy_async<sizeof(Values)>(shared_address(&cached(input, i)), source.next(), true);
      } else {
#pragma unroll 8
        for (int i = 0; i < count; ++i) cached(input, i) = __ldcg(source.next());
      }
    }
    commit_copies();
    wait_copies<0>();
  }

  __device__ __forceinline__ void add_row(Packed x, Packed y) {
#pragma unroll
    for (int c = 0; c < kCount; ++c) Operation::add(states_[c], Values::from_word(x)[c], Values::from_word(y)[c]);
  }

  __device__ __forceinline__ auto make_weighers() const {
    if constexpr (Operation::kWantsGreatest) {
      std::array<typename Operation::Weigher, kCount> weighers;
#pragma unroll
      for (int c = 0; c < kCount; ++c) weighers[c] = typename Operation::Weigher(states_[c].first);
      return weighers;
    } else {
      return nullptr;
    }
  }

  // Rows that are needed only once go straight to registers.
  __device__ __forceinline__ void add_rows(OwnRows rows) requires(!Operation::kWritesRows) {
    Cursor source = cursor(job_.problem.x, rows.first);
#pragma unroll 1
    for (int left = rows.count; left > 0; left -= kChunk) {
      Packed xs[kChunk];
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        const Packed* const address = source.next();
        xs[i] = i < left ? __ldcs(address) : Values::of([](int) { return Operation::kAbsent; }).word();
      }
#pragma unroll
      for (const Packed& x : xs) add_row(x, x);
    }
  }

  // Chunks are counted back from the end, so that the one that stays in the cache is full.
  __device__ __forceinline__ void add_rows(OwnRows rows) {
    int end = rows.count > 0 ? (rows.count - 1) % kChunk + 1 : 0;
#pragma unroll 1
    do {
      const int count = lesser(end, kChunk);
      fetch(rows, end - count, count);
      if constexpr (Operation::kWantsGreatest) raise_states(count, rows.are_one_chunk);
      const auto weighers = make_weighers();
#pragma unroll 2
      for (int i = 0; i < count; ++i) {
        if constexpr (Operation::kWantsGreatest) {
          const Values x = Values::from_word(cached(0, i));
#pragma unroll
          for (int c = 0; c < kCount; ++c) states_[c].second += weighers[c](x[c]);
        } else {
          add_row(cached(0, i), cached(kInputs - 1, i));
        }
      }
    } while ((end += kChunk) <= rows.count);
    if constexpr (Operation::kWantsGreatest) {
      if (!rows.are_one_chunk) share_greatest();
    }
  }

  template <class Value>
  __device__ __forceinline__ static Value of_lane_at(Value value, int distance) {
    uint32_t words[ceil_div<int>(sizeof value, 4)] = {};
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (uint32_t& word : words) word = __shfl_xor_sync(kAllLanes, word, distance);
    memcpy(&value, words, sizeof value);
    return value;
  }

  // If this is the only chunk, all of a warp's states of one column get the same greatest value.
  __device__ __forceinline__ void raise_states(int count, bool is_only) {
    Values greatest = Values::of([](int) { return kLowest<W>; });
#pragma unroll 4
    for (int i = 0; i < count; ++i) greatest = greater_of_each(greatest, Values::from_word(cached(0, i)));
    if (is_only) {
#pragma unroll 1
      for (int distance = lanes(); distance < kWarpSize; distance *= 2)
        greatest = greater_of_each(greatest, of_lane_at(greatest, distance));
#pragma unroll
      for (int c = 0; c < kCount; ++c) states_[c] = Operation::start(greatest[c]);
    } else {
#pragma unroll
      for (int c = 0; c < kCount; ++c) Operation::raise(states_[c], greatest[c]);
    }
  }

  __device__ __forceinline__ void share_greatest() {
#pragma unroll
    for (State& state : states_) {
      W greatest = state.first;
#pragma unroll 1
      for (int distance = lanes(); distance < kWarpSize; distance *= 2)
        greatest = fmax(greatest, of_lane_at(greatest, distance));
      Operation::raise(state, greatest);
    }
  }

  // Merges the groups' states in a fixed order, and calls take(column, state) once for each column of the slice.
  template <class Take>
  __device__ __forceinline__ void reduce(Take take) {
    if constexpr (kInputs > 0) {
#pragma unroll 1
      for (int distance = lanes(); distance < kWarpSize; distance *= 2) {
#pragma unroll
        for (State& state : states_) {
          const auto other = [&](W value) { return __shfl_xor_sync(kAllLanes, value, distance); };
          // States that share their greatest value only add up.
          state = Operation::kWantsGreatest ? State{state.first, state.second + other(state.second)}
                                            : Operation::merge(state, {other(state.first), other(state.second)});
        }
      }
      if (lane_index() < lanes()) {
#pragma unroll
        for (int c = 0; c < kCount; ++c) storage_.of_warps[threadIdx.x / kWarpSize][place(lane(), c)] = states_[c];
      }
    }
    __syncthreads();
    if (const int index = static_cast<int>(threadIdx.x); index < kSliceColumns) {
      constexpr int kPitch = kSliceColumns / kCount;
      const int column = index % kPitch * kCount + index / kPitch;
      State state = {Operation::kAbsent, 0};
      if (index % kPitch < lanes() && first_column_ + column < width()) {
        if constexpr (kInputs > 0) state = merge_warps(index);
        take(column, state);
      }
    }
    __syncthreads();
  }

  // A block has two warps at least.
  __device__ __forceinline__ State merge_warps(int index) const {
    const auto pair = [&](int warp) {
      return Operation::merge(storage_.of_warps[warp][index], storage_.of_warps[warp + 1][index]);
    };
    static_assert(kLeastThreads == 2 * kWarpSize && kMostThreads == 8 * kWarpSize && kSliceColumns <= kLeastThreads);
    if (blockDim.x == kLeastThreads) return pair(0);
    const State half = Operation::merge(pair(0), pair(2));
    return blockDim.x < kMostThreads ? half : Operation::merge(half, Operation::merge(pair(4), pair(6)));
  }

  // Where a lane's element stands in shared memory: neighbouring lanes in neighbouring banks.
  __device__ __forceinline__ static int place(int lane, int element) {
    return element * (kSliceColumns / kCount) + lane;
  }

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

  __device__ __forceinline__ void apply(OwnRows rows, bool holds_last_chunk) {
    if constexpr (Operation::kWritesRows) {
      if (rows.count == 0) return;
#pragma unroll
      for (int c = 0; c < kCount; ++c) states_[c] = storage_.result[place(lane(), c)];
      const auto weighers = make_weighers();
#pragma unroll 1
      for (int end = rows.count; end > 0; end -= kChunk, holds_last_chunk = false) {
        const int count = lesser(end, kChunk);
        if (!holds_last_chunk) fetch(rows, end - count, count);
        Cursor target = cursor(job_.problem.out, rows.first + (int64_t{end - count} << job_.group_bits));
#pragma unroll 2
        for (int i = 0; i < count; ++i) {
          const Values x = Values::from_word(kInputs >= 1 ? cached(0, i) : Packed{});
          const Values y = Values::from_word(kInputs >= 2 ? cached(1, i) : Packed{});
          __stcg(target.next(), Values::of([&](int c) {
                                  if constexpr (Operation::kWantsGreatest) {
                                    return weighers[c](x[c]) * states_[c].second;
                                  } else {
                                    return Operation::apply(states_[c], x[c], y[c]);
                                  }
                                }).word());
        }
      }
    }
  }

  __device__ __forceinline__ void zero_cut_rows(const Span& span) const {
    if (!is_active()) return;
    int64_t row = greater(span.begin, span.segment.used) + group();
#pragma unroll 1
    for (Cursor target = cursor(job_.problem.out, span.segment.first + row); row < span.end; row += groups())
      *target.next() = {};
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
  const int part = static_cast<int>(job.slices.divide(blockIdx.x)) + 1;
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

// A part's spans of long segments. Each lane looks at one segment, since most are short.
template <class Work>
__device__ __forceinline__ void process_long_spans(const Job& job, int part, Work& work) {
  const Segments& segments = job.problem.segments;
  const Line line(segments, job.partition);
  if (!line.has_work(part)) return;
#pragma unroll 1
  for (int64_t first = first_segment(segments, line, part); first < segments.count; first += kWarpSize) {
    const int64_t own = lesser(first + lane_index(), segments.count);
    const int64_t length = clamped_offset(segments, lesser(own + 1, segments.count)) - clamped_offset(segments, own);
    const uint32_t ends = __ballot_sync(kAllLanes, length < 0 || line.position(own) >= line.start(part + 1));
    uint32_t found = __ballot_sync(kAllLanes, length > job.long_rows) & (ends - 1) & ~ends;
#pragma unroll 1
    for (; found != 0; found &= found - 1) {
      const Span span = line.span(part, first + __ffs(found) - 1);
      if (span.begin < span.end) work.process(span, part);
    }
    if (ends != 0) return;
  }
}

template <class T, int kCount, class Operation>
__global__ void __launch_bounds__(kMostThreads, Operation::kWritesRows ? 3 : 4)
    column_kernel(const __grid_constant__ Job job) {
  using Work = Slice<T, kCount, Operation>;
  __shared__ typename Work::Storage storage;
  extern __shared__ uint4 cache[];
  const Segments& segments = job.problem.segments;
  const int unit = static_cast<int>(job.slices.divide(blockIdx.x));
  Work work(job, static_cast<int>(blockIdx.x) - unit * job.slices, storage, cache);
  if (job.is_merge) {
    if constexpr (Operation::kInputs > 0) merge_spans(job, work);
    return;
  }
  if (static_cast<int>(blockIdx.x) >= job.long_blocks) {
    wait_for_prior_grid();
    let_next_grid_start();
    int index = unit - static_cast<int>(job.partition.parts);
#pragma unroll 1
    do {
      const int64_t first = clamped_offset(segments, index);
      const auto length = static_cast<uint64_t>(clamped_offset(segments, index + 1) - first);
      if (length > static_cast<uint32_t>(job.long_rows)) continue;
      const int rows = static_cast<int>(length);
      work.process({index, {first, rows, lesser<int64_t>(rows, segments.max_length)}, 0, rows}, 0);
    } while ((index += job.short_units) < static_cast<int>(segments.count));
    return;
  }
  begin_grid(segments);
  const Worker worker{grid_worker(static_cast<int>(blockDim.x)).index, int64_t{job.long_blocks} * blockDim.x};
  check_offsets(segments, job.faults, worker);
  process_long_spans(job, unit, work);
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
  // Short segments get small blocks, and so more of them. A chunk is to hold about twice the mean length.
  const int64_t mean_rows = lesser<int64_t>(segments.rows / greater<int64_t>(segments.count, 1), 1 << 20);
  const int wanted_threads =
      1 << ceil_log2((mean_rows << job.lane_bits) * 3 / 2 * greater(kInputs, 1) / kCachedVectors);
  const int threads = greater(lesser(wanted_threads, kMostThreads), kLeastThreads);
  job.group_bits = ceil_log2(threads) - job.lane_bits;
  job.long_rows = kLongChunks * kCachedVectors << job.group_bits;
  const int64_t blocks = int64_t{kLongThreads} * launch.context.processors() / threads;
  const int64_t slots = partials.bytes / (problem.width * static_cast<int64_t>(sizeof(ColumnState<Wide<T>>)));
  job.partition.least_share = kCachedVectors << job.group_bits;
  job.partition.slack_sixteenths = 8;
  job.partition.choose_parts(lesser(blocks / job.slices, slots / 2 + 1), segments);
  job.long_blocks = static_cast<int>(job.partition.parts * job.slices);
  job.short_units = static_cast<int>(lesser(segments.count, kMostShortBlocks / job.slices));

  constexpr auto kKernel = column_kernel<T, kCount, Operation<T>>;
  constexpr int kThreadBytes =
      kInputs == 0 || !Operation<T>::kWritesRows ? 0 : kCachedVectors * sizeof(Vector<T, kCount>);
  resident_blocks<kKernel>(launch.context, kMostThreads, kMostThreads * kThreadBytes);
  const int shared_bytes = threads * kThreadBytes;
  launch_kernel<kKernel>(launch, {dim3(job.long_blocks + job.short_units * job.slices), threads, shared_bytes}, job);
  if (kInputs == 0 || job.partition.parts == 1) return;
  job.is_merge = true;
  const dim3 merges(job.long_blocks - job.slices, Operation<T>::kWritesRows ? 2 : 1);
  launch_kernel<kKernel>(launch, {merges, threads, shared_bytes}, job);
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
  const int64_t most_blocks = int64_t{kLongThreads} / kLeastThreads * context.processors();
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
