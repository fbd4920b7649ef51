// The IR from the inside: what no file can reach.
#include <doctest/doctest.h>

#include <random>
#include <utility>

#include "graph/ir/builder.hpp"
#include "graph/ir/infer.hpp"

using namespace serrate;
using namespace serrate::graph;

namespace {

// y = exp(-x) + -x.
struct Program {
  Graph graph;
  Dim length = graph.add_symbol({"length", Symbol::Source::kInputSize, 0, 0});
  Value* x = graph.add_input("x", {DType::kFloat32, {length, 4}});
  Value* negated = graph.add(Op::kNegate, {x}, {}, "negated");
  Value* power = graph.add(Op::kExp, {negated}, {}, "power");
  Value* y = graph.add(Op::kAdd, {power, negated}, {}, "sum");

  Program() { graph.add_output("y", y); }
};

template <class Body>
std::string failure_of(Body body) {
  try {
    body();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no failure";
}

Type infer_halves(const Checker& c) {
  const Value& x = c.operand(0, is_float);
  return {x.dtype(), {x.size(0), x.size(1) / 2}};
}

}  // namespace

// The IR is linked without the library's layers, and takes any table of them.
const OpTraits& serrate::graph::layer_traits(Op) {
  static constexpr OpTraits kHalves{.name = "halves", .operands = 2, .infer = infer_halves, .outputs = 2};
  return kHalves;
}

TEST_SUITE("graph/ir") {
  TEST_CASE("equal polynomials have one form") {
    const Dim a = Dim::symbol(0, "a", false), b = Dim::symbol(1, "b", false);
    CHECK((a + b) * (a - b) == a * a - b * b);
    CHECK(a * b * 48 / (b * a) == 48);
    CHECK((a * 4 + 4) / (a + 1) == 4);
    CHECK((a + 1) / 2 * 2 != a + 1);
    CHECK(min(min(a, 512), a) == min(512, a));
    CHECK(is_equal(a, -1) == 0);
    CHECK((a * b * 2 - min(b, 8) + 1).text() == "2*a*b - min(b, 8) + 1");
  }

  TEST_CASE("simplifying and substituting keep every value within its bounds") {
    std::mt19937 random(1);
    for (int trial = 0; trial < 3000; ++trial) {
      const Integers symbols{static_cast<int64_t>(random() % 6), static_cast<int64_t>(random() % 9) - 4};
      const Dim size = Dim::symbol(0, "size", false);
      Shape dims{size, Dim::symbol(1, "given", true), 1, 3, -2};
      Integers values{symbols[0], symbols[1], 1, 3, -2};
      for (int step = 0; step < 4; ++step) {
        const size_t i = random() % dims.size(), j = random() % dims.size(), k = random() % dims.size();
        const Dim a = dims[i], b = dims[j];
        const int64_t x = values[i], y = values[j];
        const std::pair<Dim, int64_t> options[] = {{a + b, x + y},
                                                   {a - b, x - y},
                                                   {a * b, x * y},
                                                   {min(a, b), std::min(x, y)},
                                                   {max(a, b), std::max(x, y)},
                                                   {is_less(a, b), x < y},
                                                   {is_equal(a, b), x == y},
                                                   {select(a, b, dims[k]), x != 0 ? y : values[k]},
                                                   {y == 0 ? a : a / b, y == 0 ? x : x / y}};
        const auto& chosen = options[random() % std::size(options)];
        dims.push_back(chosen.first);
        values.push_back(chosen.second);
      }
      const Dim& last = dims.back();
      CAPTURE(last.text());
      REQUIRE(evaluate(dims, symbols) == values);
      REQUIRE((last.least() <= values.back() && values.back() <= last.most()));
      REQUIRE(last.substitute(size, symbols[0]).evaluate(Integers{99, symbols[1]}) == values.back());
    }
  }

  TEST_CASE("editing keeps a graph valid") {
    Program program;
    Graph& graph = program.graph;
    Node* old = program.negated->producer;
    graph.replace_uses(program.negated, graph.add(Op::kAbs, {program.x}));
    graph.erase_if_unused(old);
    CHECK(Graph::is_erased(old));
    CHECK(program.x->users.size() == 1);
    graph.tidy();
    CHECK(failure_of([&] { verify(graph); }) == "no failure");
    REQUIRE(graph.nodes().size() == 3);
    CHECK(graph.nodes()[0]->op == Op::kAbs);
    CHECK(graph.value_count() == 4);
  }

  TEST_CASE("the builder needs no importer to fold sizes and to make them agree") {
    Program program;
    Graph& graph = program.graph;
    Builder builder(graph, "built", "the recipe");
    CHECK(builder.reshape(program.x, {program.length, 4}) == program.x);

    const Value* twice = builder.add(Op::kMultiply, {builder.size(program.length), builder.size(2)});
    REQUIRE(twice->producer->op == Op::kSizes);
    CHECK(twice->producer->dims("elements")[0].text() == "2*length");

    const Dim rows = graph.add_symbol({"rows", Symbol::Source::kInputSize, 1, 0});
    const Value* sum = builder.add(Op::kAdd, {program.x, graph.add_input("z", {DType::kFloat32, {rows, 4}})});
    CHECK(sum->type.text() == "float32[length, 4]");
    REQUIRE(graph.assumptions().size() == 1);
    CHECK(graph.assumptions()[0].node == "the recipe");
  }

  TEST_CASE("a layer's name, operands and outputs come from its traits") {
    Program program;
    const Node* node = program.graph.add_node(Op::kNorm, {program.x});
    CHECK(node->operands.size() == 2);
    REQUIRE(node->outputs.size() == 2);
    CHECK(node->outputs[1]->type.text() == "float32[length, 2]");
    Value* ids = program.graph.add_constant(Constant(DType::kInt32, {3, 4}));
    CHECK(failure_of([&] { program.graph.add(Op::kNorm, {ids}); }) ==
          "halves(int32[3, 4], none): it takes floating-point numbers");
  }

  TEST_CASE("the verifier names what is wrong") {
    Program program;
    const char* expected = "";
    SUBCASE("a stale type") {
      program.power->type.shape[1] = 5;
      expected = "at exp 'power': it gives float32[length, 4], not float32[length, 5]";
    }
    SUBCASE("an operand of another type") {
      program.graph.set_operand(program.y->producer, 1, program.graph.add_constant(Constant(DType::kInt32, {})));
      expected = "the operands must be of one type";
    }
    SUBCASE("a cycle") {
      program.graph.set_operand(program.negated->producer, 0, program.y);
      expected = "at negate 'negated': it reads a value before that is computed";
    }
    SUBCASE("a link made by hand") {
      program.y->producer->operands[1] = program.x;
      expected = "users are miscounted";
    }
    const std::string failure = failure_of([&] { verify(program.graph); });
    CAPTURE(failure);
    CHECK(failure.find(expected) != std::string::npos);
  }
}
