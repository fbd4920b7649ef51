// Wrong calls of every operation: each is refused by name, and writes nothing.
#include <algorithm>

#include "robustness/operations.hpp"

using namespace robustness;

namespace {

constexpr int32_t kInvalid = SERRATE_ERROR_INVALID_ARGUMENT;

int64_t address_of(const std::shared_ptr<char>& memory) { return reinterpret_cast<intptr_t>(memory.get()); }

// A call's workspace, and room to move two of its tensors to.
struct Stage {
  explicit Stage(const Target& of) : target(of) {
    must(target.call.workspace_size(target.backend, &bytes));
    for (const Field& field : target.fields) longest = std::max(longest, (span_bytes(field.tensor) + 7) / 8 * 8);
    workspace = allocate(target.backend, bytes + longest);
    room = allocate(target.backend, 2 * longest + 8);
  }

  Outcome enqueue(const Invocation& call) const { return call.enqueue(target.backend, workspace.get(), bytes); }
  Outcome enqueue_with(const Field& field, const serrate_tensor& tensor) const {
    return enqueue(target.call.with_tensor_at(field.offset, tensor));
  }

  const Target& target;
  int64_t bytes = 0, longest = 0;
  std::shared_ptr<char> workspace, room;
};

void check_workspaces(const Stage& stage) {
  const Target& target = stage.target;
  if (stage.bytes == 0) return;
  CHECK(fails_with(target.call.enqueue(target.backend, stage.workspace.get(), stage.bytes - 1), kInvalid,
                   text("workspace_bytes is %ld; this call needs %ld", stage.bytes - 1, stage.bytes)));
  CHECK(fails_with(target.call.enqueue(target.backend, nullptr, stage.bytes), kInvalid, "workspace is null"));
  for (const Field& field : target.fields) {
    serrate_tensor inside = field.tensor;
    inside.address = address_of(stage.workspace) + (stage.bytes - 1) / 16 * 16;
    CHECK(fails_with(stage.enqueue_with(field, inside), kInvalid, "workspace overlaps " + field.name));
  }
}

void check_places(const Stage& stage, const Field& field) {
  serrate_tensor tensor = field.tensor;
  tensor.address = 0;
  CHECK(fails_with(stage.enqueue_with(field, tensor), kInvalid, "null address"));
  tensor = field.tensor;
  tensor.device_type = stage.target.backend.is_gpu ? SERRATE_DEVICE_CPU : SERRATE_DEVICE_CUDA;
  CHECK(fails_with(stage.enqueue_with(field, tensor), kInvalid, field.name + " is on "));
  tensor.device_type = SERRATE_DEVICE_CUDA;
  tensor.device_index = 1;
  CHECK(fails_with(stage.enqueue_with(field, tensor), kInvalid, field.name + " is on CUDA device 1"));
}

// They share no more than the last element of one and the first of the other.
void check_overlap(const Stage& stage, Field first, Field second) {
  INFO(first.name, " before ", second.name);
  second.tensor.address = address_of(stage.room) + stage.longest;
  first.tensor.address = second.tensor.address - span_bytes(first.tensor) + dtype_bytes(first.tensor.dtype);
  const bool is_in_place = first.tensor.address == second.tensor.address && stage.target.may_be_in_place(first, second);
  if (is_in_place) return;
  const Invocation call =
      stage.target.call.with_tensor_at(first.offset, first.tensor).with_tensor_at(second.offset, second.tensor);
  CHECK(fails_with(stage.enqueue(call), kInvalid, " overlaps "));
}

void check_same_view(const Stage& stage, const Field& output, const Field& other) {
  if (output.tensor.dtype != other.tensor.dtype || shape_of(output.tensor) != shape_of(other.tensor) ||
      stage.target.may_be_in_place(output, other)) {
    return;
  }
  INFO(output.name, " is ", other.name);
  serrate_tensor both = output.tensor;
  both.address = address_of(stage.room);
  const Invocation call = stage.target.call.with_tensor_at(output.offset, both).with_tensor_at(other.offset, both);
  CHECK(fails_with(stage.enqueue(call), kInvalid, " overlaps "));
}

}  // namespace

TEST_SUITE("robustness/refusals") {
  TEST_CASE("a small workspace, a tensor on another device and an overlap are refused, and write nothing") {
    before_every_operation(3, [](const Target& target, Random&) {
      const Snapshot before(target);
      const Stage stage(target);
      check_workspaces(stage);
      for (const Field& field : target.fields) {
        check_places(stage, field);
        for (const Field& other : target.fields) {
          if (&other == &field || !(field.is_output || other.is_output)) continue;
          check_overlap(stage, field, other);
          if (field.is_output) check_same_view(stage, field, other);
        }
      }
      CHECK(succeeds(finish(target.backend)));
      CHECK(before.is_unchanged());
    });
  }
}
