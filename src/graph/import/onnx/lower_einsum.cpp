// Einsum, as products of two operands at a time. Each axis has a label: a letter, or a place within the ellipsis.
#include <algorithm>
#include <cctype>

#include "graph/import/onnx/microsoft.hpp"

namespace serrate::graph::onnx {
namespace {

constexpr size_t kMostOperands = 16;

struct Labelled {
  Value* value;
  std::string labels;
};

bool holds(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

// The ellipsis becomes `count` digits, the last of which is always 0, since its axes broadcast.
std::string spelled_out(std::string term, int count) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  require(std::ranges::all_of(term, [](unsigned char c) { return std::isalpha(c) != 0 && c < 128; }),
          "each term of its equation must be letters, with at most one ellipsis");
  for (int place = 0; dots != std::string::npos && place < count; ++place) term.insert(dots, 1, "0123456789"[place]);
  return term;
}

std::string those_of(const std::string& labels, const std::function<bool(char)>& test) {
  std::string chosen;
  std::ranges::copy_if(labels, std::back_inserter(chosen), test);
  return chosen;
}

Shape sizes_of(const Labelled& x, const std::string& labels) {
  Shape sizes;
  for (const char label : labels) sizes.push_back(x.value->size(static_cast<int>(x.labels.find(label))));
  return sizes;
}

// Sums over every other label.
Labelled arranged(Call& call, Labelled x, const std::string& wanted) {
  const std::string kept = those_of(x.labels, [&](char label) { return holds(wanted, label); });
  if (kept != x.labels) {
    Shape shape = x.value->shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = holds(kept, x.labels[axis]) ? shape[axis] : 1;
    x = {call.reshape(call.add(Op::kReduceSum, {x.value}, {{"shape", shape}}), sizes_of(x, kept)), kept};
  }
  Integers order;
  for (const char label : wanted) order.push_back(static_cast<int64_t>(kept.find(label)));
  return {call.transpose(x.value, order), wanted};
}

// `later` has the labels that must remain.
Labelled contracted(Call& call, Labelled a, Labelled b, const std::string& later) {
  const std::string batch = those_of(a.labels, [&](char c) { return holds(later, c) && holds(b.labels, c); });
  const std::string rows = those_of(a.labels, [&](char c) { return holds(later, c) && !holds(b.labels, c); });
  const std::string depth = those_of(a.labels, [&](char c) { return !holds(later, c) && holds(b.labels, c); });
  const std::string columns = those_of(b.labels, [&](char c) { return holds(later, c) && !holds(a.labels, c); });
  a = arranged(call, a, batch + rows + depth);
  b = arranged(call, b, batch + depth + columns);
  for (const char label : depth) {
    call.match(a.value, static_cast<int>(a.labels.find(label)), b.value, static_cast<int>(b.labels.find(label)));
  }
  const auto matrices = [&](const Labelled& x, const std::string& first, const std::string& second) {
    Shape shape = sizes_of(x, batch);
    shape.insert(shape.end(), {product(sizes_of(x, first)), product(sizes_of(x, second))});
    return call.reshape(x.value, shape);
  };
  Value* y = multiply(call, matrices(a, rows, depth), matrices(b, depth, columns));
  Shape shape(y->shape().begin(), y->shape().end() - 2);
  for (const Shape& part : {sizes_of(a, rows), sizes_of(b, columns)})
    shape.insert(shape.end(), part.begin(), part.end());
  return {call.reshape(y, shape), batch + rows + columns};
}

Values einsum(Call& call) {
  auto equation = call.attribute<std::string>("equation", "");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::string terms = equation.substr(0, arrow) + ",";
  require(static_cast<size_t>(std::ranges::count(terms, ',')) == call.input_count(),
          "its equation must have a term for each input");
  std::vector<Labelled> operands;
  std::string all;
  int broadcast = 0;
  for (size_t start = 0; start < terms.size(); start = terms.find(',', start) + 1) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    Value* x = call.input(operands.size());
    const int unnamed = x->rank() - static_cast<int>(std::min<size_t>(spelled_out(term, 0).size(), x->rank()));
    const std::string labels = spelled_out(term, unnamed);
    require(std::ssize(labels) == x->rank(), "input {} is {}, which does not fit its term", operands.size(),
            x->type.text());
    require_supported(is_float(x->dtype()), "a product of integers is not supported");
    require_supported(std::set(labels.begin(), labels.end()).size() == labels.size(), "a diagonal is not supported");
    operands.push_back({x, labels});
    all += labels;
    broadcast = std::max(broadcast, unnamed);
  }
  std::string once = those_of(all, [&](char c) { return std::isalpha(c) != 0 && std::ranges::count(all, c) == 1; });
  std::ranges::sort(once);
  const std::string wanted =
      spelled_out(arrow == std::string::npos ? "..." + once : equation.substr(arrow + 2), broadcast);
  require(std::ranges::all_of(wanted, [&](char c) { return holds(all, c) && std::ranges::count(wanted, c) == 1; }),
          "each label of its result must be an input's, and stand there once");
  Labelled result = operands.front();
  size_t read = result.labels.size();
  for (const Labelled& next : std::span(operands).subspan(1)) {
    read += next.labels.size();
    result = contracted(call, result, next, wanted + all.substr(read));
  }
  return {arranged(call, result, wanted).value};
}

constexpr Lowering kLowerings[] = {
    {"Einsum", einsum, kMostOperands},
};

}  // namespace

std::span<const Lowering> einsum_lowerings() { return kLowerings; }

}  // namespace serrate::graph::onnx
