// The checks that every operation makes of its tensors, and the way from checked arguments to a back end.
#pragma once

#include <array>

#include "core/arena.hpp"
#include "core/context.hpp"
#include "core/offsets.hpp"
#include "core/tensor.hpp"
#include "cuda/runtime/runtime.hpp"
#include "ops/common/output_shape.hpp"

namespace serrate {

// Collects one call's tensors. Shapes are checked as they are added; addresses only when the call runs, since a
// workspace query may leave them null.
class Operands {
 public:
  explicit Operands(const Context& context) : context_(context) {}

  const Context& context() const { return context_; }

  // An absent tensor gives an absent Tensor. The reference lives as long as this object.
  const Tensor& input(const serrate_tensor& raw, const char* name);
  // `in_place` names an input that this output may be, element for element.
  const Tensor& output(const serrate_tensor& raw, const char* name, const Tensor* in_place = nullptr);
  // Names the operation in faults, and takes the call's optional status tensor.
  void report_to(int64_t operation, const serrate_tensor& status);

  // Checks the workspace's size, addresses and overlaps, clears the status, and says where to run.
  // Call it after the workspace was carved.
  Launch begin(const Arena& arena, void* stream) const;

 private:
  struct Entry {
    Tensor tensor;
    bool is_output = false;
    const Tensor* in_place = nullptr;
  };
  static constexpr int kMaxOperands = 48;

  const Tensor& add(const serrate_tensor& raw, const char* name, bool is_output, const Tensor* in_place);
  void require_apart(const Entry& output) const;

  const Context& context_;
  union {
    std::array<Entry, kMaxOperands> entries_;  // Left unset until added: clearing them all would show in host time.
  };
  int count_ = 0;
  FaultSink faults_;
};

// Views a vector of int32 or int64; an absent tensor gives an absent array.
IndexArray index_array(const Tensor& tensor);

// The carved workspace of whichever back end the context has.
template <class Cpu, class Cuda>
struct BackEndPlan {
  Cpu cpu;
  Cuda cuda;
};

// A problem needs no workspace unless it has an overload of plan().
struct NoPlan {};

template <class Problem>
NoPlan plan(const Context&, const Problem&, Arena&) {
  return {};
}

}  // namespace serrate
