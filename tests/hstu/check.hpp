// Runs a case's two passes on a back end, and compares them with the reference.
#pragma once

#include "hstu/case.hpp"
#include "serrate/hstu.h"

namespace hstu_tests {

enum Pass { kForward, kBackward };

// A case's tensors on a device, and the arguments that name them.
class Call {
 public:
  Call(const Backend& backend, const Inputs& in);

  Invocation invocation(Pass pass) const;
  Outcome run(Pass pass) const { return harness::run(backend_, invocation(pass)); }
  Array read(int which) const { return results_[which].read(); }
  // Replaces every input with one of the same shape.
  void load(const Inputs& in) const;

  serrate_hstu_attention_args forward{};
  serrate_hstu_attention_backward_args backward{};

 private:
  const Backend& backend_;
  std::vector<DeviceTensor> inputs_;
  std::array<DeviceTensor, kResults> results_;
};

// The results of a pass that has run.
Verdict matches(const Call& call, Pass pass, const Reference& reference);

// On every back end.
void check(const Case& c, std::initializer_list<Pass> passes = {kForward, kBackward});
void check(const Inputs& in, std::initializer_list<Pass> passes = {kForward, kBackward});
// The same in each type, with the head sizes that have kernels of their own.
void check_variants(Case c);

}  // namespace hstu_tests
