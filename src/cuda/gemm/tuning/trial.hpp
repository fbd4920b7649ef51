// Scratch operands for one product, on which choices are timed and checked.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "cuda/gemm/choice.hpp"
#include "cuda/gemm/linear.hpp"

namespace serrate::cuda {

class Trial {
 public:
  // `shape` gives the types, sizes and strides of dense tensors.
  Trial(const Context& context, const LinearProblem& shape);

  const LinearProblem& problem() const { return copies_[0]; }
  const LinearPlan& plan() const { return plan_; }

  // Microseconds for one call after a first one, or nothing if the choice cannot run. Launching takes part of that.
  std::optional<double> time_once(const Choice& choice);
  // Records enough calls to run for about `microseconds`, given the time of one. The result replays them, and gives
  // the time for each. The choice must be able to run.
  std::function<double()> record(const Choice& choice, double microseconds, double one_call);
  // Whether the choice gives what the untuned kernel does: exactly in int32, and else within rounding.
  bool is_right(const Choice& choice);

 private:
  using Owned = std::shared_ptr<void>;

  void* allocate_scratch(int64_t bytes);
  const void* random(DType dtype, int64_t count, float magnitude);
  template <class Work>
  double time(const Work& work);

  Owned stream_, start_, end_;
  Launch launch_;
  std::vector<Owned> memory_;
  // Calls rotate through these, or the operands would be found in the L2 cache.
  std::vector<LinearProblem> copies_;
  LinearPlan plan_;
  void* reference_ = nullptr;
  void* comparison_ = nullptr;
};

// Fills with values up to `magnitude` of either sign; the 8-bit types get the range of int8.
void fill_random(const Launch& launch, void* data, DType dtype, int64_t count, float magnitude, uint32_t seed);

// The bits of two floats; NaN is above all.
struct Comparison {
  uint32_t largest_difference;
  uint32_t largest_magnitude;
};

// Raises `result`, which is on the device, to cover these arrays.
void compare(const Launch& launch, const void* found, const void* wanted, DType dtype, int64_t count,
             Comparison* result);

}  // namespace serrate::cuda
