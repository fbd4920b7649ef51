// A thread's share of a row, in registers: its loads and its stores.
#pragma once

#include "core/problems/norm.hpp"
#include "cuda/norm/group.cuh"
#include "cuda/norm/row_split.hpp"
#include "cuda/ptx/async_copy.cuh"
#include "cuda/ptx/packet.cuh"

namespace serrate::cuda {

// Whether a kernel takes rows that packets do not cover exactly. Narrow ones would be mostly edge, so kElementwise
// takes them with packets of one element.
enum class Edges { kNone, kAny, kElementwise };
// Each option costs instructions and registers, so the common calls have kernels with one option or none. Only kAll has
// dropout, x_bias and unevenly spaced rows.
enum class Options { kPlain, kPasses, kInt8, kAll };

template <class ElementType, int kPacketCount, Edges kEdgeKind, Options kOptions, int kHeadLanes = 0>
struct NormConfig {
  using Element = ElementType;
  using Real = Wide<Element>;
  static constexpr bool kEdges = kEdgeKind == Edges::kAny;
  static constexpr bool kGeneral = kOptions == Options::kAll;
  static constexpr bool kPasses = kGeneral || kOptions == Options::kPasses;
  static constexpr bool kInt8 = kGeneral || kOptions == Options::kInt8;
  static constexpr int kPack = kEdgeKind == Edges::kElementwise ? 1 : kPackOf<Element>;
  static constexpr int kPackets = kPacketCount;
  static constexpr int kEdge = kPack * kPackets;  // The edge element's place among the values.
  static constexpr int kValues = kEdge + (kEdges ? 1 : 0);
  // If not 0, so many lanes hold a row exactly. Rows as short as a head are mostly overhead unless that is a constant.
  static constexpr int kLanes = kHeadLanes;
};

template <class Config>
using Values = typename Config::Real[Config::kValues];

// Out of line, since its divisions are long and few tensors need them.
__device__ __noinline__ inline int64_t folded_offset(const StridedRows& rows, int64_t row) { return rows.offset(row); }

// Where a thread's values lie in every tensor of a call. Values that it does not hold load as zeros.
template <class Config>
struct Fragment {
  using Element = typename Config::Element;
  using Real = typename Config::Real;
  static constexpr int kPack = Config::kPack;
  static constexpr int kPackets = Config::kPackets;
  static constexpr int kEdge = Config::kEdge;

#if __CUDA_ARCH__ >= 900
  static constexpr bool kPrefetchesChunks = !Config::kEdges && kPack > 1 && kPackets == 4;
#else
  static constexpr bool kPrefetchesChunks = false;
#endif

  struct Loaded {
    std::conditional_t<kPack == 1, Element, Packet> packets[kPackets];
    Element edge;
  };

  int64_t row;
  int64_t start;  // The chunk's first column.
  int columns;    // Of the chunk.
  Share share;
  Eviction eviction = Eviction::kNormal;

  // Packets are aligned in `anchor`, and so in every tensor that is laid out like it.
  __device__ __forceinline__ Fragment(const RowSplit& split, const Group& group, int64_t first_row, uint32_t chunk,
                                      const StridedRows& anchor)
      : row(first_row), start(int64_t{chunk} * split.chunk_columns), columns(split.columns_of(chunk)) {
    const bool has_edges = Config::kEdges && split.has_edges;
    int phase = 0;
    if (has_edges) {
      const auto address = reinterpret_cast<uint64_t>(anchor.data);
      phase = static_cast<int>(((anchor.dtype == DType::kInt8 ? address : address / sizeof(Element)) + offset(anchor)) %
                               kPack);
    }
    share = split.share(group.lane, columns, kPack, phase, has_edges);
  }

  // For a group that has no row left, but must still take part in reductions.
  __device__ __forceinline__ void hold_nothing(int64_t valid_row) {
    row = valid_row;
    share.end = 0;
    share.edge = -1;
  }

  __device__ __forceinline__ bool holds(int value) const {
    return value == kEdge ? share.edge >= 0 : share.has_packet(value / kPack);
  }
  __device__ __forceinline__ int column(int value) const {
    return value == kEdge ? share.edge : share.first + value / kPack * share.step + value % kPack;
  }

  __device__ __forceinline__ int64_t offset(const StridedRows& rows) const {
    if (Config::kLanes > 0 && rows.fold_count > 0) {
      const auto index = static_cast<uint32_t>(row), size = static_cast<uint32_t>(rows.folds[0].size);
      return index / size * rows.stride + index % size * rows.folds[0].stride;
    }
    return Config::kGeneral && rows.fold_count > 0 ? folded_offset(rows, row) : row * rows.stride;
  }
  // The row's one value in a tensor of statistics.
  template <class T>
  __device__ __forceinline__ T& of_row(const StridedRows& rows) const {
    return static_cast<T*>(rows.data)[offset(rows)];
  }
  template <class T = Element>
  __device__ __forceinline__ T* chunk_in(const StridedRows& rows) const {
    return &of_row<T>(rows) + start;
  }

  // Issues the loads; nothing waits until they are combined.
  template <Reuse kReuse = Reuse::kNone>
  __device__ __forceinline__ Loaded load(const Element* chunk) const {
    Loaded loaded;
    load_packets<kReuse>(chunk, loaded.packets);
    loaded.edge = Config::kEdges && holds(kEdge) ? chunk[share.edge] : Element{};
    return loaded;
  }

  __device__ __forceinline__ void prefetch(const Element* chunk) const {
    if constexpr (kPrefetchesChunks) {
      if (share.first == 0 && share.end > 0) prefetch_bytes_to_l2(chunk, columns * static_cast<int>(sizeof(Element)));
    } else if constexpr (kPack == 1) {
      if (share.first * kPackets < share.end) prefetch_to_l2(chunk + share.first * kPackets);
    } else {
#pragma unroll
      for (int p = 0; p < kPackets; ++p) {
        if (share.has_packet(p)) prefetch_to_l2(chunk + column(p * kPack));
      }
    }
  }

  // values[i] = operation(values[i], the loaded element).
  template <class Operation>
  __device__ __forceinline__ void combine(Values<Config>& values, const Loaded& loaded, Operation operation) const {
#pragma unroll
    for (int i = 0; i < kEdge; ++i)
      values[i] = operation(values[i], element_of<Element>(loaded.packets[i / kPack], i % kPack));
    if constexpr (Config::kEdges) values[kEdge] = operation(values[kEdge], static_cast<Real>(loaded.edge));
  }

  // The same with a parameter, if there is one.
  template <class Operation>
  __device__ __forceinline__ void combine(Values<Config>& values, const NormParameter& parameter,
                                          Operation operation) const {
    if (!parameter) return;
    if constexpr (sizeof(Element) < sizeof(Real)) {
      if (parameter.dtype == DType::kFloat32)
        return combine_wide(values, static_cast<const float*>(parameter.data) + start, operation);
    }
    combine(values, load<Reuse::kExpected>(static_cast<const Element*>(parameter.data) + start), operation);
  }

  // With the usual parameters, that is one instruction for each value. Four packets leave no registers for it.
  __device__ __forceinline__ void scale_and_shift(Values<Config>& values, const NormParameter& scale,
                                                  const NormParameter& bias) const {
    if constexpr (!Config::kEdges && !Config::kGeneral && kPack > 1 && sizeof(Element) == 2 && kPackets != 4) {
      if (scale && bias && scale.dtype != DType::kFloat32 && bias.dtype != DType::kFloat32) {
        const Element* const factors = static_cast<const Element*>(scale.data) + start + share.first;
        const Element* const terms = static_cast<const Element*>(bias.data) + start + share.first;
#pragma unroll
        for (int p = 0; p < kPackets; ++p) {
          const int offset = share.has_packet(p) ? p * share.step : -share.first;
          const auto a = *reinterpret_cast<const uint4*>(factors + offset),
                     b = *reinterpret_cast<const uint4*>(terms + offset);
#pragma unroll
          for (int i = 0; i < kPack; ++i) {
            Real& value = values[p * kPack + i];
            value =
                fmaf(value, element_of<Element>(Packet::from_word(a), i), element_of<Element>(Packet::from_word(b), i));
          }
        }
        return;
      }
    }
    combine(values, scale, Times());
    combine(values, bias, Plus());
  }

  __device__ __forceinline__ void store(Element* chunk, const Values<Config>& values) const {
    const auto pack = [&](int p) {
      if constexpr (kPack == 1) {
        return static_cast<Element>(values[p]);
      } else {
        return packet_of<Element>(values + p * kPack);
      }
    };
    store_as(chunk, pack, static_cast<Element>(values[Config::kValues - 1]));
  }

  // `pack(p)` gives packet p's elements of type T as one value, whose size is also its alignment.
  template <class T, class Pack>
  __device__ __forceinline__ void store_as(T* chunk, Pack pack, T edge) const {
    using Packed = decltype(pack(0));
    T* const first = chunk + share.first;
    const bool is_aligned = !Config::kEdges || reinterpret_cast<uint64_t>(first) % sizeof(Packed) == 0;
#pragma unroll
    for (int p = 0; p < kPackets; ++p) {
      const Packed packed = pack(p);
      if (!share.has_packet(p)) continue;
      if (is_aligned) {
        store_aligned(first + p * share.step, packed);
      } else {
        store_elements(first + p * share.step, packed);
      }
    }
    if (Config::kEdges && holds(kEdge)) chunk[share.edge] = edge;
  }

  // Bit i says whether dropout keeps value i. Draw it while few registers are in use.
  __device__ __forceinline__ uint64_t draw(const Dropout& dropout, int64_t width) const {
    if (!Config::kGeneral || !dropout) return 0;
    uint64_t kept = 0;
#pragma unroll 1
    for (int i = 0; i < Config::kValues; i += kPack) {
      if (!holds(i)) continue;
      const uint32_t bits = dropout.kept(row * width + start + column(i), i == kEdge ? 1 : kPack);
      kept |= static_cast<uint64_t>(bits % (1 << kPack)) << i;
    }
    return kept;
  }

  __device__ __forceinline__ void drop(Values<Config>& values, const Dropout& dropout, uint64_t kept) const {
    if (!Config::kGeneral || !dropout) return;
    const auto scale = static_cast<Real>(dropout.scale);
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i) values[i] = (kept >> i & 1) != 0 ? values[i] * scale : 0;
  }

  // Subtracts `pivot` from the values that this thread holds; the others stay zero.
  __device__ __forceinline__ void subtract(Values<Config>& values, Real pivot) const {
#pragma unroll
    for (int i = 0; i < Config::kValues; ++i) values[i] -= holds(i) ? pivot : 0;
  }

 private:
  template <Reuse, class T>
  __device__ __forceinline__ void load_packets(const T* chunk, T (&elements)[kPackets]) const {
#pragma unroll
    for (int p = 0; p < kPackets; ++p) elements[p] = share.has_packet(p) ? chunk[column(p)] : T{};
  }

  template <Reuse kReuse, class T>
  __device__ __forceinline__ void load_packets(const T* chunk, Packet (&packets)[kPackets]) const {
    const T* const first = chunk + share.first;
    const auto skew = static_cast<int>(Config::kEdges ? reinterpret_cast<uint64_t>(first) % kPacketBytes : 0);
    if (skew == 0) {
#pragma unroll
      for (int p = 0; p < kPackets; ++p)
        packets[p] = load_packet<kReuse>(first + p * share.step, share.has_packet(p), eviction);
    } else {
#pragma unroll
      for (int p = 0; p < kPackets; ++p)
        packets[p] = load_skewed_packet(first + p * share.step, skew, share.has_packet(p));
    }
  }

  // A float32 parameter of 16-bit rows has two packets for each of theirs.
  template <class Operation>
  __device__ __forceinline__ void combine_wide(Values<Config>& values, const float* chunk, Operation operation) const {
    constexpr int kHalf = lesser(kPackOf<float>, kPack);
#pragma unroll
    for (int first = 0; first < kPack; first += kHalf) {
      std::conditional_t<kPack == 1, float, Packet> packets[kPackets];
      load_packets<Reuse::kExpected>(chunk + first, packets);
#pragma unroll
      for (int i = 0; i < kPackets * kHalf; ++i) {
        Real& value = values[i / kHalf * kPack + first + i % kHalf];
        value = operation(value, element_of<float>(packets[i / kHalf], i % kHalf));
      }
    }
    if constexpr (Config::kEdges) values[kEdge] = operation(values[kEdge], holds(kEdge) ? chunk[share.edge] : 0);
  }
};

template <class Real>
__device__ __forceinline__ Real inverse_root(Real value) {
  if constexpr (std::is_same_v<Real, float>) {
    // A Newton step gives the estimate its last bits; it is NaN for 0 and infinity, where the estimate is exact.
    const float estimate = rsqrtf(value);
    const float refined = fmaf(fmaf(-value * estimate, estimate, 1), estimate / 2, estimate);
    return refined == refined ? refined : estimate;
  } else {
    return 1 / sqrt(value);
  }
}

// For the host: whether a tensor or parameter, if present, lets every packet be aligned.
inline bool is_aligned(const NormParameter& parameter) {
  return reinterpret_cast<uint64_t>(parameter.data) % kPacketBytes == 0;
}

inline bool is_aligned(const StridedRows& rows) {
  int64_t strides = rows.stride;
  for (int i = 0; i < rows.fold_count; ++i) strides |= rows.folds[i].stride;
  return (reinterpret_cast<uint64_t>(rows.data) | strides * size_of(rows.dtype)) % kPacketBytes == 0;
}

template <class... Tensors>
bool has_edges(const NormRows& problem, const Tensors&... tensors) {
  return problem.width * size_of(problem.dtype) % kPacketBytes != 0 || !(is_aligned(tensors) && ...);
}

template <class... Tensors>
bool has_folds(const Tensors&... tensors) {
  return ((tensors.fold_count > 0) || ...);
}

}  // namespace serrate::cuda
