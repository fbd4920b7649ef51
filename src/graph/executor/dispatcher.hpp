#pragma once

#include <map>
#include <set>

#include "core/problems/fused_product.hpp"
#include "graph/executor/view.hpp"
#include "ops/elementwise/generic.hpp"

namespace serrate::graph {

// Lays values out in one buffer, and launches the operations on them. A run is made twice with the same requests: once
// to measure the buffer, when nothing is launched, and once in earnest. It must outlive the views that it gives.
class Dispatcher {
 public:
  // Measures.
  explicit Dispatcher(const Context& context, bool may_chain = false);
  // `memory` is aligned like an Arena, and may be null if nothing is allocated. Chains need its `bytes`, and a
  // stream that has the whole device.
  Dispatcher(const Context& context, void* memory, void* stream, Fault* faults, int64_t bytes = 0,
             bool may_chain = false);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  const Context& context() const { return context_; }
  int64_t peak_bytes() const { return peak_bytes_ + chain_bytes_; }

  // A dense view, in the smallest gap that is large enough.
  View allocate(DType dtype, Integers shape);

  // `operation` names the problem in its faults.
  template <class Problem>
  void launch(const Problem& problem, int64_t operation = kModelTag) {
    flush();
    Arena counting;
    auto carved = plan(context_, problem, counting);
    const View scratch = counting.bytes_needed() == 0 ? View() : allocate(DType::kUInt8, {counting.bytes_needed()});
    if (only_measures_) return;
    if (scratch) {
      Arena arena(scratch.data, counting.bytes_needed());
      carved = plan(context_, problem, arena);
    }
    run(Launch{context_, stream_, {faults_, operation}}, problem, carved);
  }

  // Fused products wait, so that those that follow each other go in one launch. Their views need not be kept.
  Fusion fusion_for(const FusedProduct& product) const;
  void chain(const FusedProduct& product);
  // Null unless one is waiting.
  const LinearProblem* last_product() const {
    return chain_.count == 0 ? nullptr : &chain_.steps[chain_.count - 1].product;
  }
  bool try_rotate_last(int32_t first_column, const FusedRotation& rotation);
  bool try_normalize_last(int32_t first_column, int32_t head_size, const HeadNorm& norm);
  void flush() {
    if (chain_.count > 0) launch_chain();
  }

  // Completes `problem` with its arrays, and launches it. The operands broadcast to `out`.
  void map(MapProblem problem, std::span<const View> operands, const View& out);
  // Converts to the type of `to`.
  void copy(const View& from, const View& to);
  View dense_copy(const View& from, DType dtype);
  // `from` itself if it will do, or else a dense copy.
  View dense(const View& from, DType dtype) {
    return from.dtype == dtype && from.is_dense() ? from : dense_copy(from, dtype);
  }

 private:
  using Gaps = std::set<std::pair<int64_t, int64_t>>;  // Each one's bytes and start.
  struct Block {
    int64_t bytes;
    Gaps::node_type spare;  // Empty for a gap. With it, giving a block back allocates nothing.
  };
  using Blocks = std::map<int64_t, Block>;

  void launch_chain();
  Blocks::iterator take(int64_t bytes);
  void give_back(Blocks::iterator block) noexcept;

  const Context& context_;
  char* memory_;
  void* stream_ = nullptr;
  Fault* faults_ = nullptr;
  bool only_measures_ = false;
  Blocks blocks_;  // By their starts. They touch, no two gaps do, and the last is in use.
  Gaps gaps_;
  int64_t peak_bytes_ = 0;
  bool may_chain_;
  ChainProblem chain_;
  // A chain's scratch is the end of the buffer, since any other place may hold what an earlier step still reads.
  int64_t bytes_ = 0, chain_bytes_ = 0;
};

}  // namespace serrate::graph
