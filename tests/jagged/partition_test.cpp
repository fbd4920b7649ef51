// The GPU's division of work, which needs no GPU to check.
#include <algorithm>
#include <map>

#include "cuda/jagged/product.hpp"
#include "jagged/operations.hpp"

namespace jagged {
namespace {

using namespace serrate;
using namespace serrate::cuda;

Segments segments_of(const Batch& batch) {
  return {{batch.offsets.data(), 1, true}, batch.count(), batch.rows, std::min(batch.max_length, kNoMaxLength)};
}

// Calls visit(line, part, span) for every span, part by part.
template <class Visit>
void for_each_span(const Segments& segments, const Partition& partition, Visit visit) {
  const Line line(segments, partition);
  int64_t index = 0;
  for (int64_t part = 0; part < partition.parts && line.has_work(part); ++part) {
    while (index + 1 < segments.count && line.position(index + 1) <= line.start(part)) ++index;
    line.walk(part, index, [&](const Span& span) { visit(line, part, span); });
  }
}

Batch random_batch(Random& random) {
  Sizes lengths = random.lengths(random.integer(1, 60), 0, random.pick({0, 3, 100, 1000}));
  if (random.chance(0.5)) lengths.data()[random.integer(0, std::ssize(lengths) - 1)] = random.integer(1, 50000);
  const Batch batch = batch_of(lengths, random.integer(0, 500), random.integer(0, 500));
  return random.chance(0.3) ? batch.cut_to(random.integer(0, 3000)) : batch;
}

TEST_SUITE("jagged/partition") {
  TEST_CASE("spans cover each segment once, and a split names exactly its partial spans") {
    Random random(1);
    for (int trial = 0; trial < 3000; ++trial) {
      CAPTURE(trial);
      const Batch batch = random_batch(random);
      const Segments segments = segments_of(batch);
      const int32_t grain = random.pick({1, 16, 128});
      Partition partition{
          1,     random.pick({0, 1, 1, 1}), random.integer(1, 200), nullptr, grain * random.pick({1, 16}),
          grain, random.pick({0, 2, 3, 8})};
      partition.choose_parts(random.pick({1, 2, 132, 396}), segments);
      std::map<int64_t, int64_t> reached;
      std::map<int64_t, Sizes> slots;
      std::vector<std::pair<int64_t, Split>> splits;
      bool in_order = true;
      for_each_span(segments, partition, [&](const Line& line, int64_t part, const Span& span) {
        in_order &= reached.contains(span.index) == (span.begin > 0) && reached[span.index] == span.begin;
        reached[span.index] = span.end;
        if (!span.is_partial()) return;
        slots[span.index].push_back(partial_slot(part, span.begin == 0));
        if (span.begin > 0) splits.emplace_back(span.index, line.split(part, span));
      });
      REQUIRE(in_order);
      REQUIRE(std::ssize(reached) == batch.count());
      REQUIRE(
          std::all_of(reached.begin(), reached.end(), [&](auto end) { return end.second == batch.length(end.first); }));
      Sizes taken;
      for (const auto& entry : slots) taken.insert(taken.end(), entry.second.begin(), entry.second.end());
      REQUIRE(std::adjacent_find(taken.begin(), taken.end(), std::greater_equal<>()) == taken.end());
      REQUIRE((taken.empty() || taken.back() < partial_slots(partition.parts)));
      for (const auto& entry : splits) {
        Sizes named;
        for (int64_t span = 0; span < entry.second.spans; ++span) named.push_back(entry.second.slot(span));
        REQUIRE(named == slots[entry.first]);
      }
    }
  }

  TEST_CASE("bad offsets give spans within the rows, and slots within the workspace") {
    Random random(2);
    for (int trial = 0; trial < 2000; ++trial) {
      Batch batch = random_batch(random);
      for (int64_t& offset : batch.offsets) {
        if (random.chance(0.2)) offset = random.pick({INT64_MIN, int64_t{0}, random.integer(0, batch.rows), INT64_MAX});
      }
      const Segments segments = segments_of(batch);
      Partition partition{1, 1, 30, nullptr, 64, 16, 2};
      partition.choose_parts(132, segments);
      bool is_safe = true;
      const auto is_slot = [&](int64_t slot) { return slot >= 0 && slot < partial_slots(partition.parts); };
      for_each_span(segments, partition, [&](const Line& line, int64_t part, const Span& span) {
        is_safe &= span.segment.first + span.begin >= 0 && span.segment.first + span.end <= batch.rows;
        if (!span.is_partial()) return;
        is_safe &= is_slot(partial_slot(part, span.begin == 0));
        if (span.begin == 0 || part == 0) return;
        const Split split = line.split(part, span);
        is_safe &= split.spans >= 2 && is_slot(split.slot(0)) && is_slot(split.slot(split.spans - 1));
      });
      REQUIRE(is_safe);
    }
  }

  TEST_CASE("a giant segment is shared evenly") {
    Sizes lengths(200, 50);
    lengths[77] = 200000;
    const Batch batch = batch_of(lengths);
    Product product;
    product.dtype = DType::kBFloat16;
    product.segments = segments_of(batch);
    product.m = product.n = 128;
    const Partition partition = schedule_product(product, {128, 128, 1}, 132, 30'000'000).partition;
    Sizes rows(132);
    for_each_span(product.segments, partition,
                  [&](const Line&, int64_t part, const Span& span) { rows.data()[part] += span.end - span.begin; });
    CHECK(*std::max_element(rows.begin(), rows.end()) < batch.rows / 132 * 5 / 4);
  }
}

}  // namespace
}  // namespace jagged
