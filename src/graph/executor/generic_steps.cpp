// The steps that the generic kernels compute.
#include "core/require.hpp"
#include "graph/executor/steps.hpp"

namespace serrate::graph {
namespace {

// clang-format off
constexpr std::pair<Op, Function> kFunctions[] = {
    {Op::kNegate, Function::kNegate}, {Op::kAbs, Function::kAbs}, {Op::kSign, Function::kSign},
    {Op::kSqrt, Function::kSqrt}, {Op::kExp, Function::kExp}, {Op::kLog, Function::kLog}, {Op::kErf, Function::kErf},
    {Op::kTanh, Function::kTanh}, {Op::kSigmoid, Function::kSigmoid}, {Op::kSin, Function::kSin},
    {Op::kCos, Function::kCos}, {Op::kFloor, Function::kFloor}, {Op::kCeil, Function::kCeil},
    {Op::kActivation, Function::kActivation}, {Op::kIsNan, Function::kIsNan}, {Op::kNot, Function::kNot},
    {Op::kCast, Function::kCopy}, {Op::kAdd, Function::kAdd}, {Op::kSubtract, Function::kSubtract},
    {Op::kMultiply, Function::kMultiply}, {Op::kDivide, Function::kDivide}, {Op::kMin, Function::kMin},
    {Op::kMax, Function::kMax}, {Op::kPower, Function::kPower}, {Op::kRemainder, Function::kRemainder},
    {Op::kEqual, Function::kEqual}, {Op::kLess, Function::kLess}, {Op::kLessOrEqual, Function::kLessOrEqual},
    {Op::kAnd, Function::kAnd}, {Op::kOr, Function::kOr}, {Op::kWhere, Function::kWhere},
};
constexpr std::pair<Op, LineFunction> kLineFunctions[] = {
    {Op::kReduceSum, LineFunction::kSum}, {Op::kReduceMean, LineFunction::kMean}, {Op::kReduceMax, LineFunction::kMax},
    {Op::kReduceMin, LineFunction::kMin}, {Op::kCumulativeSum, LineFunction::kCumulativeSum},
    {Op::kSoftmax, LineFunction::kSoftmax},
};
// clang-format on

void run_map(const Call& call, Function function) {
  MapProblem problem;
  problem.function = function;
  problem.activation = static_cast<Activation>(call.step.integer("activation"));
  problem.arithmetic = arithmetic_for(call.operands[function == Function::kWhere ? 1 : 0].dtype);
  if (function == Function::kPower && problem.arithmetic == Arithmetic::kInteger && is_float(call.operands[1].dtype)) {
    problem.arithmetic = Arithmetic::kDouble;
  }
  call.dispatcher.map(problem, call.operands, call.out());
}

void count_from(Dispatcher& dispatcher, int64_t first, const View& out) {
  MapProblem problem;
  problem.function = Function::kPosition;
  problem.arithmetic = Arithmetic::kInteger;
  problem.first_position = first;
  dispatcher.map(problem, {}, out);
}

void run_sizes(const Call& call) {
  char* address = call.out().data;
  for (const int64_t value : evaluate(call.step.dims("elements"), call.symbols)) {
    count_from(call.dispatcher, value, View::dense(address, call.out().dtype, {}));
    address += size_of(call.out().dtype);
  }
}

void run_concat(const Call& call) {
  const int64_t axis = call.step.integer("axis");
  Integers starts(call.out().rank(), 0);
  const Integers steps(call.out().rank(), 1);
  for (const View& part : call.operands) {
    call.dispatcher.copy(part, call.out().sliced(starts, steps, part.shape));
    starts[axis] += part.shape[axis];
  }
}

void run_lines(const Call& call, LineFunction function) {
  const View &x = call.operands[0], &out = call.out();
  const bool reduces = function != LineFunction::kCumulativeSum && function != LineFunction::kSoftmax;
  LineProblem problem{function, out.array(), x.array(), {}, {}};
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(out.shape[axis] == 1 || out.shape[axis] == x.shape[axis], "an axis of {} cannot be reduced to {}",
            x.shape[axis], out.shape[axis]);
    const bool is_along = reduces ? out.shape[axis] == 1 : axis == call.step.integer("axis");
    (is_along ? problem.along : problem.lines)
        .append(x.shape[axis], {is_along && reduces ? 0 : out.strides[axis], x.strides[axis]});
  }
  call.dispatcher.launch(problem);
}

// Describes the axes of a gather's output in order, and the axes of x that the indices choose along.
class Gather {
 public:
  Gather(const Call& call, const View& indices) : call_(call), x_(call.operands[0]), indices_(indices) {
    problem_.out = call.out().array();
    problem_.x = x_.array();
    problem_.indices = {indices.data, 1, indices.dtype == DType::kInt64};
    problem_.index_step = indices.rank() > 0 ? indices.strides.back() : 0;
    problem_.depth = 0;
  }

  Gather& add_axis(int64_t x_stride, int64_t index_stride) {
    walk_.append(call_.out().shape[axes_], {call_.out().strides[axes_], x_stride, index_stride});
    ++axes_;
    return *this;
  }
  Gather& add_axes_of_x(int first, int end) {
    for (int axis = first; axis < end; ++axis) add_axis(x_.strides[axis], 0);
    return *this;
  }
  Gather& add_axes_of_indices(int count) {
    for (int axis = 0; axis < count; ++axis) add_axis(0, indices_.strides[axis]);
    return *this;
  }
  Gather& choose_along(int first, int end) {
    for (int axis = first; axis < end; ++axis, ++problem_.depth) {
      problem_.limits[problem_.depth] = x_.shape[axis];
      problem_.strides[problem_.depth] = x_.strides[axis];
    }
    return *this;
  }
  // As the first `depth` axes of x, by the last of the indices.
  Gather& choose_rows(int index_axes, int depth) {
    return add_axes_of_indices(index_axes).choose_along(0, depth).add_axes_of_x(depth, x_.rank());
  }

  void launch(bool skips_negative = false) {
    problem_.skips_negative = skips_negative;
    problem_.walk = RowWalk(walk_);
    call_.dispatcher.launch(problem_, call_.step.fault_site);
  }

 private:
  const Call& call_;
  const View &x_, &indices_;
  GatherProblem problem_;
  Walk<GatherProblem::kArrays> walk_;
  int axes_ = 0;
};

void run_gather(const Call& call) {
  const View &x = call.operands[0], &indices = call.operands[1];
  const auto axis = static_cast<int>(call.step.integer("axis"));
  Gather gather(call, indices);
  if (call.step.op == Op::kGatherNd) {
    gather.choose_rows(indices.rank() - 1, static_cast<int>(indices.shape.back()));
  } else if (call.step.op == Op::kGather) {
    gather.add_axes_of_x(0, axis).add_axes_of_indices(indices.rank()).add_axes_of_x(axis + 1, x.rank());
    gather.choose_along(axis, axis + 1);
  } else {
    for (int other = 0; other < x.rank(); ++other) {
      require(other == axis || indices.shape[other] <= x.shape[other], "there are {} indices for an axis of {}",
              indices.shape[other], x.shape[other]);
      gather.add_axis(other == axis ? 0 : x.strides[other], indices.strides[other]);
    }
    gather.choose_along(axis, axis + 1);
  }
  gather.launch();
}

// The tables lie behind the offsets.
PackingProblem find_tables(const View& mask, const View& offsets) {
  PackingProblem tables;
  tables.batch = mask.shape[0];
  tables.length = mask.shape[1];
  tables.offsets = reinterpret_cast<int32_t*>(offsets.data);
  tables.rows = tables.offsets + tables.batch + 1;
  tables.sources = tables.rows + tables.batch * tables.length;
  return tables;
}

void run_pack(Call call) {
  const PackingProblem tables = find_tables(call.operands[1], call.operands[2]);
  if (call.step.op == Op::kUnpack) {
    const View rows = View::dense(tables.rows, DType::kInt32, {tables.batch, tables.length});
    return Gather(call, rows).choose_rows(2, 1).launch(true);
  }
  Integers shape = call.operands[0].shape;
  shape[0] = tables.batch;
  shape[1] = tables.length;
  call.operands[0] = call.operands[0].broadcast(std::move(shape));
  const View sources = View::dense(tables.sources, DType::kInt32, {call.out().shape[0], 2});
  Gather(call, sources).choose_rows(1, 2).launch(true);
}

}  // namespace

View run_offsets(const Call& call, int32_t* count) {
  const View mask = call.dispatcher.dense(call.operands[0], call.operands[0].dtype);
  require_supported(greater(mask.elements(), mask.shape[0]) < INT32_MAX,
                    "the mask has {} rows of {}; it must have fewer than 2^31 elements", mask.shape[0], mask.shape[1]);
  const int64_t capacity = call.step.dims("tokens")[0].evaluate(call.symbols);
  const int64_t entries = mask.shape[0] + 1;
  View offsets = call.dispatcher.allocate(DType::kInt32, {count ? 0 : entries + mask.elements() + 2 * capacity});
  offsets.shape = {entries};
  PackingProblem problem = find_tables(mask, offsets);
  problem.mask = mask.array();
  problem.zero_or_one = call.step.integer("zero_or_one") != 0;
  problem.total = count;
  problem.capacity = capacity;
  call.dispatcher.launch(problem);
  return offsets;
}

void run_generic(const Call& call) {
  const Op op = call.step.op;
  if (op == Op::kConcat) return run_concat(call);
  if (is_gather(op)) return run_gather(call);
  if (op == Op::kPack || op == Op::kUnpack) return run_pack(call);
  if (op == Op::kRange) return count_from(call.dispatcher, 0, call.out());
  if (op == Op::kSizes) return run_sizes(call);
  for (const auto& [listed, function] : kFunctions) {
    if (listed == op) return run_map(call, function);
  }
  for (const auto& [listed, function] : kLineFunctions) {
    if (listed == op) return run_lines(call, function);
  }
  fail(SERRATE_ERROR_INTERNAL, "the operator has no kernel");
}

}  // namespace serrate::graph
