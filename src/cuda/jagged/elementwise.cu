// Padding, packing, selecting, joining, adding and multiplying: all that makes a row from at most one of each input.
//
// Work    A block writes a tile of up to 1,024 words, from neighbouring rows of the output.
// Steps   A thread for each row finds where its inputs are. Then all threads move words, four in flight each.
#include "core/error.hpp"
#include "cuda/jagged/jagged.hpp"
#include "cuda/jagged/segments.cuh"
#include "cuda/jagged/values.cuh"
#include "cuda/runtime/launch.cuh"

namespace serrate::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWordsPerThread = 4;
constexpr int kTileWords = kThreads * kWordsPerThread;
constexpr int kMostTileRows = kThreads;

constexpr int64_t kAbsent = -1;
constexpr int kReciprocalBits = 20;  // Exact for dividends and divisors up to kTileWords.

// How a row of the output finds its inputs. For all but kAligned the segments are the output's, and an earlier kernel
// has checked the offsets.
enum class Source { kAligned, kSelection, kConcatenation, kFirstPart, kSecondPart };

struct Job {
  ElementwiseProblem problem;
  MaskRanks ranks;
  Source source = Source::kAligned;
  Selection selection;
  SegmentPairs pairs;
  FaultSink faults;
  uint4 padding{};
  int64_t out_rows = 0;
  int64_t row_words = 0;
  uint32_t column_tiles = 0;
  int tile_rows = 0;
  int tile_words = 0;  // Of one row.
  uint32_t tile_words_reciprocal = 0;
};

// Where the rows that belong together start, in elements.
struct Places {
  int64_t x = kAbsent;
  int64_t y = kAbsent;
  int64_t out = kAbsent;
};

// The count of kept positions before this one, or kAbsent if it is not kept.
__device__ int64_t rank_of(const MaskRanks& ranks, int64_t segment, int64_t position) {
  const int64_t first = segment * ranks.segment_words;
  const int64_t word = first + position / MaskRanks::kWordBits;
  const uint64_t bit = uint64_t{1} << position % MaskRanks::kWordBits;
  const uint64_t bits = ranks.bits[word];
  return (bits & bit) != 0 ? ranks.before[word] - ranks.before[first] + __popcll(bits & (bit - 1)) : kAbsent;
}

// The inverse of rank_of().
__device__ int64_t position_of(const MaskRanks& ranks, int64_t segment, int64_t rank) {
  const int64_t first = segment * ranks.segment_words;
  const int64_t end = first + ranks.segment_words;
  const int64_t target = ranks.before[first] + rank;
  if (target >= ranks.before[end]) return kAbsent;
  const int64_t word = search_from(first, end, target, [&](int64_t index) { return ranks.before[index]; });
  const uint64_t bits = ranks.bits[word];
  const int skip = static_cast<int>(target - ranks.before[word]);
  int bit = 0;
#pragma unroll
  for (int step = MaskRanks::kWordBits / 2; step > 0; step /= 2) {
    if (__popcll(bits & ((uint64_t{1} << (bit + step)) - 1)) <= skip) bit += step;
  }
  return (word - first) * MaskRanks::kWordBits + bit;
}

__device__ __forceinline__ int64_t row_start(const Rows& rows, int64_t row) {
  return row < 0 ? kAbsent : row * rows.row_stride;
}

// By a whole warp, for neighbouring rows of the output.
__device__ __forceinline__ Places locate(const Job& job, int64_t out_row) {
  const ElementwiseProblem& problem = job.problem;
  Places places;
  Segment segment;
  int64_t index;
  int64_t row;       // Within the segment.
  int64_t position;  // Within a padded entry.
  if (problem.out.is_padded) {
    index = out_row / problem.out.positions;
    position = out_row % problem.out.positions;
    places.out = problem.out.offset(index, 0, position);
    segment.first = clamped_offset(problem.segments, index);
    segment.length = clamped_offset(problem.segments, index + 1) - segment.first;
    row = problem.mask ? rank_of(job.ranks, index, position) : position;
  } else {
    places.out = out_row * problem.out.row_stride;
    index = segment_of_row(problem.segments, out_row, segment);
    if (index < 0) return places;
    row = out_row - segment.first;
    if (job.source == Source::kConcatenation) {
      const SideRows sides = side_rows(job.pairs, index, row);
      return {row_start(problem.x, sides.x), row_start(problem.y, sides.y), places.out};
    }
    if (job.source == Source::kFirstPart || job.source == Source::kSecondPart) {
      places.x = row_start(problem.x, joined_row(job.pairs, job.source == Source::kSecondPart, index, out_row));
      return places;
    }
    position = problem.mask ? position_of(job.ranks, index, row) : row;
    if (int64_t source; job.source == Source::kSelection) read_entry(job.selection, index, source, segment);
  }
  const auto place_in = [&](const Rows& rows) {
    const int64_t at = rows.is_padded ? position : row;
    const int64_t end = rows.is_padded ? rows.positions : segment.length;
    return at != kAbsent && at < end ? rows.offset(index, segment.first, at) : kAbsent;
  };
  places.x = place_in(problem.x);
  if (problem.operation != ElementwiseOperation::kCopy) places.y = place_in(problem.y);
  if (problem.operation == ElementwiseOperation::kMultiply && (places.x == kAbsent || places.y == kAbsent)) {
    places.x = places.y = kAbsent;
  }
  return places;
}

template <int kBytes>
struct Move {
  using Value = Word<kBytes>;
  static constexpr bool kHasY = false;
};

template <class T, int kCount>
struct Arithmetic {
  using Value = Word<kCount * sizeof(T)>;
  static constexpr bool kHasY = true;

  // A word of copies of one element.
  __device__ __forceinline__ static Value load_repeated(const void* element) {
    const auto value = Vector<T, 1>::from_word(__ldcg(static_cast<const Word<sizeof(T)>*>(element)))[0];
    return Vector<T, kCount>::of([&](int) { return value; }).word();
  }

  __device__ __forceinline__ static Value combine(ElementwiseOperation operation, Value x_word, Value y_word) {
    using Values = Vector<T, kCount>;
    const Values x = Values::from_word(x_word);
    const Values y = Values::from_word(y_word);
    if (operation == ElementwiseOperation::kAdd) return Values::of([&](int i) { return x[i] + y[i]; }).word();
    return Values::of([&](int i) { return x[i] * y[i]; }).word();
  }
};

template <class Functor>
__global__ void __launch_bounds__(kThreads, Functor::kHasY ? 4 : 6)
    elementwise_kernel(const __grid_constant__ Job job) {
  using Value = typename Functor::Value;
  __shared__ char* starts[3][kMostTileRows];  // Of x, y and out; null where an input has no row.
  const ElementwiseProblem& problem = job.problem;
  begin_grid(problem.segments);
  const int64_t row_tile = blockIdx.x / job.column_tiles;
  const int64_t first_row = row_tile * job.tile_rows;
  const int64_t first_word = int64_t{blockIdx.x % job.column_tiles} * job.tile_words;
  const int rows = static_cast<int>(lesser<int64_t>(job.tile_rows, job.out_rows - first_row));
  const int words = static_cast<int>(lesser<int64_t>(job.tile_words, job.row_words - first_word));
  if (warp_index() * kWarpSize < rows) {
    const Places places = locate(job, first_row + lesser<int>(threadIdx.x, rows - 1));
    const auto start = [&](const Rows& tensor, int64_t place, bool is_column = false) {
      char* const data = static_cast<char*>(tensor.data) + (is_column ? 0 : first_word * sizeof(Value));
      return place == kAbsent ? nullptr : data + place * size_of(problem.dtype);
    };
    // A move has one source, which in a concatenation may be y.
    starts[0][threadIdx.x] =
        Functor::kHasY || places.y == kAbsent ? start(problem.x, places.x) : start(problem.y, places.y);
    starts[1][threadIdx.x] = start(problem.y, places.y, problem.y_is_column);
    starts[2][threadIdx.x] = start(problem.out, places.out);
  }
  __syncthreads();

  const auto for_each_word = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) {
      const int flat = i * kThreads + static_cast<int>(threadIdx.x);
      const int row = static_cast<int>(flat * job.tile_words_reciprocal >> kReciprocalBits);
      const int word = flat - row * job.tile_words;
      if (row >= rows || word >= words) continue;
      const auto in = [&](int tensor) { return reinterpret_cast<Value*>(starts[tensor][row]); };
      visit(i, word, in(0), Functor::kHasY ? in(1) : nullptr, in(2));
    }
  };
  Value xs[kWordsPerThread];
  Value ys[kWordsPerThread];
  for_each_word([&](int i, int word, const Value* x, const Value* y, Value*) {
    xs[i] = ys[i] = reinterpret_cast<const Value&>(job.padding);
    if (x != nullptr) xs[i] = __ldcg(x + word);
    if constexpr (Functor::kHasY) {
      if (y != nullptr) ys[i] = problem.y_is_column ? Functor::load_repeated(y) : __ldcg(y + word);
    }
  });

  for_each_word([&](int i, int word, const Value* x, const Value* y, Value* out) {
    if constexpr (Functor::kHasY) {
      if (y != nullptr) xs[i] = x != nullptr ? Functor::combine(problem.operation, xs[i], ys[i]) : ys[i];
    }
    __stcg(out + word, xs[i]);
  });

  if (job.source == Source::kAligned) check_offsets(problem.segments, job.faults, grid_worker(kThreads));
}

uint4 repeated(uint64_t bits, int bytes) {
  for (; bytes < 8; bytes *= 2) bits |= bits << 8 * bytes;
  const auto low = static_cast<uint32_t>(bits);
  const auto high = static_cast<uint32_t>(bits >> 32);
  return {low, high, low, high};
}

template <class Functor>
void launch_with(const Launch& launch, Job job) {
  job.row_words = job.problem.width * size_of(job.problem.dtype) / static_cast<int>(sizeof(typename Functor::Value));
  job.column_tiles = ceil_div<int64_t>(job.row_words, kTileWords);
  job.tile_words = static_cast<int>(ceil_div<int64_t>(job.row_words, job.column_tiles));
  job.tile_words_reciprocal = ceil_div(1 << kReciprocalBits, job.tile_words);
  job.tile_rows = lesser(kTileWords / job.tile_words, kMostTileRows);
  const int64_t tiles = ceil_div<int64_t>(job.out_rows, job.tile_rows) * job.column_tiles;
  // A tile is at least 256 bytes, so this is beyond any device's memory.
  if (tiles > INT32_MAX) throw Error(SERRATE_ERROR_UNSUPPORTED, "out is too large: the limit is 2^39 bytes");
  launch_kernel<elementwise_kernel<Functor>>(launch, {dim3(tiles), kThreads}, job);
}

void launch_job(const Launch& launch, Job job) {
  const ElementwiseProblem& problem = job.problem;
  job.faults = launch.faults;
  job.padding = repeated(problem.padding_bits, size_of(problem.dtype));
  job.out_rows = problem.out.is_padded ? problem.segments.count * problem.out.positions : problem.segments.rows;
  if (job.out_rows == 0 || problem.width == 0) {
    if (job.source == Source::kAligned) launch_offsets_check(launch, problem.segments);
    return;
  }
  const int alignment = common_alignment(problem.dtype, problem.width,
                                         {problem.x, problem.y_is_column ? Rows{} : problem.y, problem.out});
  if (problem.operation != ElementwiseOperation::kCopy) {
    return with_float_type(problem.dtype, [&]<class T>(T) {
      if (alignment == 16) return launch_with<Arithmetic<T, 16 / sizeof(T)>>(launch, job);
      launch_with<Arithmetic<T, 1>>(launch, job);
    });
  }
  if (alignment == 16) return launch_with<Move<16>>(launch, job);
  if (alignment == 8) return launch_with<Move<8>>(launch, job);
  if (alignment == 4) return launch_with<Move<4>>(launch, job);
  if (alignment == 2) return launch_with<Move<2>>(launch, job);
  launch_with<Move<1>>(launch, job);
}

}  // namespace

MaskRanks plan_jagged(const Context&, const ElementwiseProblem& problem, Arena& arena) {
  return problem.mask ? plan_mask_ranks(problem.mask, problem.segments.count, arena) : MaskRanks{};
}

void jagged(const Launch& launch, const ElementwiseProblem& problem, const MaskRanks& plan) {
  if (problem.mask) rank_mask(launch, problem.mask, problem.segments.count, plan);
  launch_job(launch, {problem, plan});
}

ScanPlan plan_jagged(const Context&, const SelectProblem&, Arena& arena) { return plan_scan(arena); }

void jagged(const Launch& launch, const SelectProblem& problem, const ScanPlan& plan) {
  scan_selection(launch, problem, plan);
  if (!problem.has_out) return;
  ElementwiseProblem copy;
  copy.dtype = problem.dtype;
  copy.segments = {problem.out_offsets.array(), problem.selection.count, problem.capacity};
  copy.width = problem.width;
  copy.x = problem.values;
  copy.out = problem.out;
  launch_job(launch, {copy, {}, Source::kSelection, problem.selection});
}

NoPlan plan_jagged(const Context&, const JoinProblem&, Arena&) { return {}; }

void jagged(const Launch& launch, const JoinProblem& problem, const NoPlan&) {
  const SegmentPairs& pairs = problem.pairs;
  join_offsets(launch, problem);
  const auto fill = [&](const Rows& out, const Segments& segments, Source source, const Rows& x, const Rows& y) {
    launch_job(
        launch,
        {{ElementwiseOperation::kCopy, problem.dtype, segments, problem.width, x, y, out}, {}, source, {}, pairs});
  };
  if (problem.splits) {
    fill(problem.x, pairs.x, Source::kFirstPart, problem.joined, {});
    fill(problem.y, pairs.y, Source::kSecondPart, problem.joined, {});
  } else {
    const Segments written{problem.joined_offsets.array(), pairs.count, pairs.joined_rows};
    fill(problem.joined, written, Source::kConcatenation, problem.x, problem.y);
  }
}

}  // namespace serrate::cuda
