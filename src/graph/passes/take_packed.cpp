// The padded inputs are made from the packed ones, which costs only ids and a mask. The states stay packed wherever
// padding removal left them so.
#include "graph/passes/take_packed.hpp"

#include <algorithm>

#include "graph/ir/builder.hpp"
#include "graph/ir/copy.hpp"
#include "graph/ir/infer.hpp"

namespace serrate::graph {
namespace {

class PackedForm : Builder {
 public:
  PackedForm(const Graph& padded, size_t mask_input, Graph& packed)
      : Builder(packed, "packed_tokens", "a packed run"),
        padded_(padded),
        mask_(*padded.inputs()[mask_input]),
        batch_(mask_.size(0)),
        length_(mask_.size(1)) {}

  void build() {
    add_symbols();
    std::vector<Value*> twins(padded_.value_count());
    for (const Value* input : padded_.inputs()) {
      twins[input->id] = input == &mask_ ? graph_.add_input("offsets", {DType::kInt32, {batch_ + 1}})
                                         : graph_.add_input(input->name, {input->dtype(), packed_shape(*input)});
    }
    places_ = graph_.add_input("places", {DType::kInt32, {tokens_}});
    graph_.add_input("sizes", {DType::kInt32, {2}});

    const auto column = [&, offsets = cast(twins[mask_.id], DType::kInt64)](int first) {
      return reshape(slice(offsets, 0, first, batch_), {batch_, 1});
    };
    Value* rows = add(Op::kAdd, {column(0), range(length_)});
    Value* is_real = add(Op::kLess, {rows, column(1)});
    rows = add(Op::kWhere, {is_real, rows, scalar(DType::kInt64, 0)});
    for (const Value* input : padded_.inputs()) {
      Value*& twin = twins[input->id];
      if (input == &mask_) {
        twin = cast(is_real, mask_.dtype());
      } else if (has_tokens(*input)) {
        twin = reshape(pad(twin, rows, is_real), input->shape());
      }
    }
    copy_nodes(padded_, graph_, twins);
    for (const Output& output : padded_.outputs()) {
      Value* twin = twins[output.value->id];
      const bool has_positions = twin->rank() >= 2 && twin->size(0) == batch_ && is_length(twin->size(1));
      graph_.add_output(output.name, has_positions ? unpad(twin, twins[mask_.id]) : twin);
    }
    graph_.tidy();
  }

 private:
  // An input that nothing reads may name the same sizes otherwise.
  bool has_tokens(const Value& input) const {
    const auto is_like = [](const Dim& a, const Dim& b) { return a == b || (!a.is_constant() && !b.is_constant()); };
    return input.rank() >= 2 && is_like(input.size(0), batch_) && is_like(input.size(1), length_);
  }

  // Slices can spell the length in ways that are not simplified. A run checks the size, as it reshapes the output.
  bool is_length(const Dim& size) const {
    const auto agrees = [&](int64_t length) { return size.substitute(length_, length) == length; };
    return size == length_ || (length_.symbol_index() && std::ranges::all_of(Integers{1, 2, 3, 7, 16}, agrees));
  }

  Shape packed_shape(const Value& input) const {
    return has_tokens(input) ? joined(Shape{tokens_}, trailing(input, 2)) : input.shape();
  }

  // The count of the mask's tokens is now known beforehand, so no run waits for it.
  void add_symbols() {
    const auto places = static_cast<int>(padded_.inputs().size()), sizes = places + 1;
    const Symbol count{"tokens", Symbol::Source::kInputSize, places, 0};
    std::vector<Symbol> symbols = padded_.symbols();
    for (Symbol& symbol : symbols) {
      if (symbol.source != Symbol::Source::kInputSize || !has_tokens(*padded_.inputs()[symbol.input])) continue;
      if (symbol.index < 2) {
        symbol = {symbol.name, Symbol::Source::kInputElement, sizes, symbol.index};
      } else {
        --symbol.index;
      }
    }
    const auto offsets = std::ranges::find(mask_.users, Op::kOffsets, &Node::op);
    if (offsets != mask_.users.end()) symbols[*(*offsets)->dims("tokens")[0].symbol_index()] = count;
    for (const Symbol& symbol : symbols) graph_.add_symbol(symbol);
    tokens_ = offsets != mask_.users.end() ? (*offsets)->dims("tokens")[0] : graph_.add_symbol(count);
  }

  Value* gather(Value* x, Value* rows) { return add(Op::kGather, {x, rows}, {{"axis", int64_t{0}}}); }

  Value* pad(Value* packed, Value* rows, Value* is_real) {
    Shape shape = is_real->shape();
    shape.resize(packed->rank() + 1, 1);
    return add(Op::kWhere, {reshape(is_real, shape), gather(packed, rows), scalar(packed->dtype(), 0)});
  }

  Value* real_rows(Value* padded) {
    return gather(reshape(padded, joined(Shape{batch_ * length_}, trailing(*padded, 2))), places_);
  }

  Value* unpad(Value* padded, const Value* mask) {
    const Node* unpack = padded->producer;
    if (unpack == nullptr || unpack->op != Op::kUnpack || unpack->operands[1]->shape() != mask->shape()) {
      return real_rows(padded);
    }
    Value* rows = unpack->operands[0];
    if (rows->size(0) == tokens_) return rows;
    // Another mask keeps more tokens or fewer. Its rows are numbered from 1, so that 0 stands for a row of zeros.
    Value* one = scalar(DType::kInt64, 1);
    Value* numbers = real_rows(
        add(Op::kUnpack, {add(Op::kAdd, {range(rows->size(0)), one}), unpack->operands[1], unpack->operands[2]}));
    Shape column(rows->rank(), 1);
    column[0] = tokens_;
    return add(Op::kWhere, {reshape(cast(numbers, DType::kBool), column),
                            gather(rows, add(Op::kSubtract, {numbers, one})), scalar(rows->dtype(), 0)});
  }

  const Graph& padded_;
  const Value& mask_;
  Dim batch_, length_, tokens_;
  Value* places_ = nullptr;
};

}  // namespace

std::optional<size_t> find_mask_input(const Graph& graph) {
  std::vector<size_t> found;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Value& input = *graph.inputs()[i];
    if (input.rank() != 2 || input.name.find("mask") == std::string::npos) continue;
    if (input.name == "attention_mask") return i;
    found.push_back(i);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

Graph take_packed(const Graph& padded, size_t mask_input) {
  Graph packed;
  PackedForm(padded, mask_input, packed).build();
  return packed;
}

}  // namespace serrate::graph
