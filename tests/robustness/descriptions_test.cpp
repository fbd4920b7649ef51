// What every operation tells a binding: the outputs to make, and the input to copy.
#include <algorithm>
#include <set>

#include "robustness/operations.hpp"
#include "serrate/serrate.h"

using namespace robustness;

namespace {

// These are the caller's own, and updated in place.
const std::set<std::string> kUndescribed = {"status", "k_cache", "v_cache", "new_cache_lengths"};

// The size of a valid output that its arguments leave open.
int64_t open_size_of(const Target& target, const Field& output) {
  const std::string name = target.operation.name;
  if (name == "jagged_to_padded") return output.tensor.shape[1];
  if (name != "jagged_elementwise") return output.tensor.shape[0];
  const int32_t jagged_rank = target.call.tensor_at(offsetof(serrate_jagged_elementwise_args, x)).rank;
  return output.tensor.rank > jagged_rank ? output.tensor.shape[1] : SERRATE_NO_SIZE;
}

std::string refused_layout(const Target& target, const Invocation& call) {
  int64_t bytes = 0;
  serrate_error* error = call.workspace_size(target.backend, &bytes);
  std::string name = error == nullptr ? "no error" : serrate_error_refused_layout(error);
  serrate_error_destroy(error);
  return name;
}

}  // namespace

TEST_SUITE("robustness/descriptions") {
  TEST_CASE("the described outputs have the sizes of a valid call's, and pass its checks") {
    before_every_operation(10, [](const Target& target, Random&) {
      Invocation described = target.call;
      for (const Field& field : target.fields) {
        if (!field.is_output || kUndescribed.contains(field.name)) continue;
        INFO(field.name);
        serrate_tensor description{};
        REQUIRE(succeeds(serrate_describe_output(target.operation.name, target.call.args(), field.name.c_str(),
                                                 open_size_of(target, field), &description)));
        // A norm's parameter may be flat, and its gradient may be asked for without it.
        if (std::string(target.operation.name) != "norm_backward" || field.name == "grad_x") {
          CHECK(shape_of(description) == shape_of(field.tensor));
        }
        described = described.with_tensor_at(field.offset, description);
      }
      CHECK(refused_layout(target, described) == "no error");
    });
  }

  TEST_CASE("an error names the tensor whose layout is refused, and no tensor for another cause") {
    before_every_operation(2, [](const Target& target, Random&) {
      for (const Field& field : target.fields) {
        INFO(field.name);
        const auto refused = [&](const serrate_tensor& tensor) {
          return refused_layout(target, target.call.with_tensor_at(field.offset, tensor));
        };
        serrate_tensor misaligned = field.tensor, reversed = field.tensor, spread = field.tensor, bad = field.tensor;
        misaligned.address += 1;
        if (dtype_bytes(field.tensor.dtype) > 1) CHECK(refused(misaligned) == field.name);
        std::ranges::fill(reversed.strides, -1);
        if (span_bytes(field.tensor) > dtype_bytes(field.tensor.dtype)) CHECK(refused(reversed) == field.name);
        for (int64_t& stride : spread.strides) stride *= 2;
        const std::string name = refused(spread);
        CHECK((name == field.name || name == "no error"));
        bad.dtype = 99;
        CHECK(refused(bad).empty());
      }
    });
  }
}
