#include "jagged/operations.hpp"

#include <algorithm>
#include <numeric>

namespace jagged {
namespace {

using Inputs = std::vector<Array>;

template <class Query, class Run, class Args>
Invocation entries(Query query, Run run, Args args, const Tensors& t) {
  args.struct_size = sizeof args;
  args.offsets = t.offsets;
  args.status = t.status;
  if constexpr (requires { args.max_length; }) args.max_length = t.max_length;
  return {query, run, args};
}

// A function that fills the given fields from the tensors `t`.
#define BIND(entry, ...)                                                                                       \
  [=](const Tensors& t) {                                                                                      \
    return entries(serrate_##entry##_workspace_size, serrate_##entry, serrate_##entry##_args{__VA_ARGS__}, t); \
  }

Array offsets_of_entries(const std::vector<Sizes>& rows) {
  Sizes lengths;
  for (const Sizes& entry : rows) lengths.push_back(static_cast<int64_t>(entry.size()));
  return vector_of(kInt32, offsets_of(lengths));
}

}  // namespace

Layout layout_of(const Sizes& shape, const Placement& placement, bool transposed) {
  if (shape.size() < 2) return {{}, placement.misalignment};
  return {strides_for(shape, placement.gap, transposed ? Sizes{0, 2, 1} : Sizes{}), placement.misalignment};
}

Operation jagged_jagged(const Array& x, const Array& y, const Batch& batch, bool transposed_out) {
  return {"jagged_jagged_bmm",
          {x, y},
          {batch.count(), x.shape[1], y.shape[1]},
          2,
          BIND(jagged_jagged_bmm, .x = t[0], .y = t[1], .out = t.result()),
          [](const Inputs& in, const Batch& b, Precision p) { return reference::jagged_jagged(in[0], in[1], b, p); },
          transposed_out ? kTransposedOut : -1};
}

Operation jagged_dense(const Array& x, const Array& y, const Array& bias, bool transposed_y) {
  return {
      "jagged_dense_bmm",
      {x, y, bias},
      {x.shape[0], y.shape[2]},
      2,
      BIND(jagged_dense_bmm, .x = t[0], .y = t[1], .bias = t[2], .out = t.result()),
      [](const Inputs& in, const Batch& b, Precision p) { return reference::jagged_dense(in[0], in[1], in[2], b, p); },
      transposed_y ? 1 : -1};
}

Operation pairwise(const Array& x, const Array& y, int64_t elements) {
  return {
      "jagged_pairwise_bmm",
      {x, y},
      {elements},
      2,
      BIND(jagged_pairwise_bmm, .x = t[0], .y = t[1], .out = t.result()),
      [=](const Inputs& in, const Batch& b, Precision p) { return reference::pairwise(in[0], in[1], elements, b, p); }};
}

Operation square_jagged(const Array& blocks, const Array& y, bool transpose) {
  return {"square_jagged_bmm",
          {blocks, y},
          y.shape,
          2,
          BIND(square_jagged_bmm, .blocks = t[0], .y = t[1], .out = t.result(), .transpose = transpose),
          [=](const Inputs& in, const Batch& b, Precision p) {
            return reference::square_jagged(in[0], in[1], transpose, b, p);
          }};
}

Operation softmax(const Array& values) {
  return {"jagged_softmax",
          {values},
          values.shape,
          2,
          BIND(jagged_softmax, .values = t[0], .out = t.result()),
          [](const Inputs& in, const Batch& b, Precision p) { return reference::softmax(in[0], b, p); }};
}

Operation softmax_backward(const Array& grad_out, const Array& out) {
  return {
      "jagged_softmax_backward",
      {grad_out, out},
      out.shape,
      3,
      BIND(jagged_softmax_backward, .grad_out = t[0], .out = t[1], .grad_values = t.result()),
      [](const Inputs& in, const Batch& b, Precision p) { return reference::softmax_backward(in[0], in[1], b, p); }};
}

Operation reduce(const Array& values, int32_t reduction, const Batch& batch) {
  return {"jagged_reduce",
          {values},
          {batch.count(), values.shape[1]},
          reduction == SERRATE_REDUCE_MAX ? 0.0 : 2.0,
          BIND(jagged_reduce, .values = t[0], .out = t.result(), .reduction = reduction),
          [=](const Inputs& in, const Batch& b, Precision p) { return reference::reduce(in[0], reduction, b, p); }};
}

Operation reduce_backward(const Array& grad_out, const Array& values, int32_t reduction) {
  return {
      "jagged_reduce_backward",
      {grad_out, values},
      values.shape,
      3,
      BIND(jagged_reduce_backward, .grad_out = t[0], .values = t[1], .grad_values = t.result(), .reduction = reduction),
      [=](const Inputs& in, const Batch& b, Precision p) {
        return reference::reduce_backward(in[0], in[1], reduction, b, p);
      }};
}

Operation to_padded(const Array& values, const Batch& batch, int64_t positions, double padding, const Array& mask) {
  return {"jagged_to_padded",
          {values, mask},
          {batch.count(), positions, values.shape[1]},
          0,
          BIND(jagged_to_padded, .values = t[0], .mask = t[1], .out = t.result(), .padding_value = padding),
          [=](const Inputs& in, const Batch& b, Precision) {
            return reference::to_padded(in[0], in[1], positions, padding, b);
          }};
}

Operation to_jagged(const Array& padded, const Batch& batch, const Array& mask) {
  return {"padded_to_jagged",
          {padded, mask},
          {batch.rows, padded.shape[2]},
          0,
          BIND(padded_to_jagged, .padded = t[0], .mask = t[1], .out = t.result()),
          [](const Inputs& in, const Batch& b, Precision) { return reference::to_jagged(in[0], in[1], b); }};
}

Operation elementwise(const Array& x, const Array& y, int32_t operation, const Sizes& out_shape, int32_t broadcast) {
  return {
      "jagged_elementwise",
      {x, y},
      out_shape,
      0,
      BIND(jagged_elementwise, .x = t[0], .y = t[1], .out = t.result(), .operation = operation, .broadcast = broadcast),
      [=](const Inputs& in, const Batch& b, Precision) {
        return reference::elementwise(in[0], reference::expanded(in[1], broadcast, in[0].shape[1], b), operation,
                                      out_shape, b);
      }};
}

Operation select(const Array& values, const Array& indices, const Array& starts, const Batch& batch, int64_t capacity) {
  const Array out_offsets = filled(kInt32, {(indices ? indices.size() : batch.count()) + 1}, -1);
  return {"jagged_select",
          {values, indices, starts, out_offsets},
          {capacity, values.shape[1]},
          0,
          BIND(jagged_select, .values = t[0], .indices = t[1], .starts = t[2], .out = t.result(), .out_offsets = t[3]),
          [=](const Inputs& in, const Batch& b, Precision) {
            return reference::select(in[0], reference::selected_rows(in[1], in[2], b), capacity);
          }};
}

Operation select_backward(const Array& grad_out, const Array& indices, const Array& starts, const Batch& batch) {
  const std::vector<Sizes> rows = reference::selected_rows(indices, starts, batch);
  return {"jagged_select_backward",
          {grad_out, indices, starts, offsets_of_entries(rows)},
          {batch.rows, grad_out.shape[1]},
          3,
          BIND(jagged_select_backward, .grad_out = t[0], .indices = t[1], .starts = t[2], .out_offsets = t[3],
               .grad_values = t.result()),
          [=](const Inputs& in, const Batch& b, Precision p) {
            return reference::select_backward(in[0], rows, b.rows, p);
          }};
}

Array random_rows(Random& random, int32_t dtype, const Batch& batch, int64_t width) {
  const Array numbers = random.normals(dtype, {batch.rows, width});
  Array rows = filled(dtype, numbers.shape, kNaN);
  for (int64_t b = 0; b < batch.count(); ++b) {
    const int64_t first = batch.first(b) * width;
    std::copy_n(numbers.values.begin() + first, batch.used(b) * width, rows.values.begin() + first);
  }
  return rows;
}

std::vector<Operation> every_operation(Random& random, int32_t dtype, const Batch& batch, int64_t width) {
  constexpr int64_t kPositions = 12;
  const int64_t count = batch.count();
  const Array x = random.normals(dtype, {batch.rows, width});
  const Array y = random.normals(dtype, x.shape);
  const Array summary = random.normals(dtype, {count, width});
  const Array padded = random.normals(dtype, {count, kPositions, width});
  const Array mask = random.integers(kBool, {count, kPositions}, 0, 1);
  const Array matrices = random.normals(dtype, {count, width, width});
  const Array blocks = random.normals(dtype, {batch.rows * batch.rows});
  Sizes reversed(static_cast<size_t>(count));
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Array indices = vector_of(kInt64, reversed);
  return {jagged_jagged(x, y, batch),
          jagged_dense(x, matrices, summary),
          jagged_dense(x, matrices, {}, true),
          pairwise(x, y, blocks.size()),
          square_jagged(blocks, y, false),
          square_jagged(blocks, y, true),
          softmax(x),
          softmax_backward(x, y),
          reduce(x, SERRATE_REDUCE_MEAN, batch),
          reduce(x, SERRATE_REDUCE_MAX, batch),
          reduce_backward(summary, x, SERRATE_REDUCE_MEAN),
          reduce_backward(summary, x, SERRATE_REDUCE_MAX),
          to_padded(x, batch, kPositions, -1),
          to_padded(x, batch, kPositions, 0, mask),
          to_jagged(padded, batch),
          to_jagged(padded, batch, mask),
          elementwise(x, padded, SERRATE_ELEMENTWISE_ADD, x.shape),
          elementwise(x, y, SERRATE_ELEMENTWISE_MULTIPLY, padded.shape),
          elementwise(x, summary, SERRATE_ELEMENTWISE_ADD, x.shape, SERRATE_BROADCAST_PER_SEGMENT),
          elementwise(x, random.normals(dtype, {batch.rows}), SERRATE_ELEMENTWISE_MULTIPLY, x.shape,
                      SERRATE_BROADCAST_PER_ROW),
          select(x, indices, {}, batch, batch.rows),
          select_backward(x, indices, {}, batch)};
}

Tensors place(const Backend& backend, const Operation& operation, const Batch& batch, const Placement& placement) {
  Tensors tensors;
  for (const Array& array : operation.inputs) {
    const bool transposed = static_cast<int>(tensors.in.size()) == operation.transposed;
    tensors.in.push_back(input(backend, array, layout_of(array.shape, placement, transposed)));
  }
  tensors.offsets = input(backend, vector_of(placement.index_type, batch.offsets), {{placement.gap + 1}});
  tensors.out = output(backend, operation.inputs[0].dtype, operation.out_shape,
                       layout_of(operation.out_shape, placement, operation.transposed == kTransposedOut));
  if (batch.max_length != kNoLimit) tensors.max_length = batch.max_length == 0 ? SERRATE_NO_ROWS : batch.max_length;
  return tensors;
}

Outcome call(const Backend& backend, const Operation& operation, const Tensors& tensors) {
  return run(backend, operation.bind(tensors));
}

Array compute(const Backend& backend, const Operation& operation, const Batch& batch, const Placement& placement) {
  const Tensors tensors = place(backend, operation, batch, placement);
  REQUIRE(succeeds(call(backend, operation, tensors)));
  return tensors.out.read();
}

Expected::Expected(const Operation& operation, const Batch& batch)
    : factor_(operation.factor), plain_(operation.reference(operation.inputs, batch, Precision::kPlain)) {
  if (factor_ > 0) exact_ = operation.reference(operation.inputs, batch, Precision::kExact);
}

Verdict Expected::matches(const Array& found) const {
  return factor_ > 0 ? is_accurate(found, exact_, plain_, factor_) : same_bits(found, plain_);
}

void check(const Operation& operation, const Batch& batch, const Placement& placement) {
  const Expected expected(operation, batch);
  for (const Backend& backend : backends()) {
    const std::string setting =
        text("%s %s on %s: %s and %s give %s, transposed %d, offsets %s, max_length %ld, gap %ld, misalignment %ld",
             operation.name.c_str(), dtype_name(operation.inputs[0].dtype), backend.name.c_str(),
             list_text(operation.inputs[0].shape).c_str(), list_text(operation.inputs.back().shape).c_str(),
             list_text(operation.out_shape).c_str(), operation.transposed, list_text(batch.offsets).c_str(),
             batch.max_length == kNoLimit ? -1 : batch.max_length, placement.gap, placement.misalignment);
    INFO(setting);
    CHECK(expected.matches(compute(backend, operation, batch, placement)));
  }
}

}  // namespace jagged
