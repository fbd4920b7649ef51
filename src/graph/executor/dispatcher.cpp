#include "graph/executor/dispatcher.hpp"

#include "core/require.hpp"
#include "ops/linear/fused.hpp"

namespace serrate::graph {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 56;

}  // namespace

Dispatcher::Dispatcher(const Context& context, bool may_chain)
    : context_(context), memory_(nullptr), only_measures_(true), may_chain_(may_chain) {}

Dispatcher::Dispatcher(const Context& context, void* memory, void* stream, Fault* faults, int64_t bytes, bool may_chain)
    : context_(context),
      memory_(static_cast<char*>(memory)),
      stream_(stream),
      faults_(faults),
      may_chain_(may_chain),
      bytes_(bytes) {}

View Dispatcher::allocate(DType dtype, Integers shape) {
  View view = View::dense(memory_, dtype, std::move(shape));
  const int64_t bytes = round_up(view.bytes(), Arena::kAlignment);
  if (bytes == 0) return view;
  const auto block = take(bytes);
  view.data += block->first;
  view.hold = {view.data, [this, block](void*) { give_back(block); }};
  return view;
}

Dispatcher::Blocks::iterator Dispatcher::take(int64_t bytes) {
  if (const auto gap = gaps_.lower_bound({bytes, 0}); gap != gaps_.end()) {
    const auto [room, start] = *gap;
    const auto block = blocks_.find(start);
    if (room > bytes) {
      gaps_.emplace(room - bytes, start + bytes);
      blocks_.emplace_hint(std::next(block), start + bytes, Block{room - bytes, {}});
    }
    block->second = {bytes, gaps_.extract(gap)};
    return block;
  }
  const int64_t start = blocks_.empty() ? 0 : blocks_.rbegin()->first + blocks_.rbegin()->second.bytes;
  if (bytes > kMostBytes - start) fail(SERRATE_ERROR_OUT_OF_MEMORY, "these sizes need more than 2^56 bytes");
  peak_bytes_ = greater(peak_bytes_, start + bytes);
  return blocks_.emplace_hint(blocks_.end(), start, Block{bytes, gaps_.extract(gaps_.emplace().first)});
}

void Dispatcher::give_back(Blocks::iterator block) noexcept {
  auto gap = std::move(block->second.spare);
  int64_t bytes = block->second.bytes;
  if (const auto after = std::next(block); after != blocks_.end() && after->second.spare.empty()) {
    bytes += after->second.bytes;
    gaps_.erase({after->second.bytes, after->first});
    blocks_.erase(after);
  }
  if (block != blocks_.begin() && std::prev(block)->second.spare.empty()) {
    block = std::prev(blocks_.erase(block));
    bytes += block->second.bytes;
    gaps_.erase({block->second.bytes, block->first});
  }
  if (std::next(block) == blocks_.end()) {
    blocks_.erase(block);
    return;
  }
  block->second.bytes = bytes;
  gap.value() = {bytes, block->first};
  gaps_.insert(std::move(gap));
}

Fusion Dispatcher::fusion_for(const FusedProduct& product) const {
  const Fusion fusion = serrate::fusion_for(context_, product);
  return fusion == Fusion::kChain && !may_chain_ ? Fusion::kNone : fusion;
}

void Dispatcher::chain(const FusedProduct& product) {
  while (!try_append(context_, chain_, product)) launch_chain();
}

bool Dispatcher::try_rotate_last(int32_t first_column, const FusedRotation& rotation) {
  return serrate::try_rotate_last(context_, chain_, first_column, rotation);
}

bool Dispatcher::try_normalize_last(int32_t first_column, int32_t head_size, const HeadNorm& norm) {
  return serrate::try_normalize_last(context_, chain_, first_column, head_size, norm);
}

void Dispatcher::launch_chain() {
  Arena counting;
  plan(context_, chain_, counting);
  const int64_t bytes = counting.bytes_needed();
  chain_bytes_ = greater(chain_bytes_, bytes);
  if (!only_measures_) {
    Arena arena(memory_ + bytes_ - bytes, bytes);
    run(Launch{context_, stream_, {faults_, kModelTag}}, chain_, plan(context_, chain_, arena));
  }
  chain_.count = 0;
}

void Dispatcher::map(MapProblem problem, std::span<const View> operands, const View& out) {
  flush();
  if (only_measures_ || out.elements() == 0) return;
  problem.operands = static_cast<int32_t>(operands.size());
  problem.arrays[0] = out.array();
  PerArray<MapProblem::kArrays> strides[SERRATE_MAX_RANK];
  for (int i = 0; i < problem.operands; ++i) {
    const View spread = operands[i].broadcast(out.shape);
    problem.arrays[i + 1] = spread.array();
    for (int axis = 0; axis < out.rank(); ++axis) strides[axis].of[i + 1] = spread.strides[axis];
  }
  Walk<MapProblem::kArrays> walk;
  for (int axis = 0; axis < out.rank(); ++axis) {
    strides[axis].of[0] = out.strides[axis];
    walk.append(out.shape[axis], strides[axis]);
  }
  problem.walk = RowWalk(walk);
  launch(problem);
}

void Dispatcher::copy(const View& from, const View& to) {
  MapProblem problem;
  problem.arithmetic = arithmetic_for(from.dtype);
  map(problem, {&from, 1}, to);
}

View Dispatcher::dense_copy(const View& from, DType dtype) {
  View to = allocate(dtype, from.shape);
  copy(from, to);
  return to;
}

}  // namespace serrate::graph
