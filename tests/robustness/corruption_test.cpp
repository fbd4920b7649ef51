// Random damage to every tensor that holds offsets, lengths, pages, indices or ids.
#include <algorithm>
#include <cstdio>

#include "robustness/encoder.hpp"
#include "robustness/operations.hpp"
#include "serrate/memory.h"

using namespace robustness;

namespace {

bool holds_indices(const Field& field) {
  return !field.is_output && field.name != "mask" && field.name != "x" && field.name != "y" && field.name != "values" &&
         field.name != "padded" && field.name != "dropout_state" && !field.name.ends_with("timestamps") &&
         (field.tensor.dtype == kInt32 || field.tensor.dtype == kInt64);
}

// No size is this large. Cut to 32 bits, the wider ones would be plausible.
int64_t wild_value(Random& random, int32_t dtype, bool may_be_large) {
  const int64_t size = dtype == kInt32 || random.chance(0.3) ? random.pick<int64_t>({1 << 30, INT32_MAX})
                                                             : random.pick<int64_t>({int64_t{1} << 32, INT64_MAX});
  if (may_be_large && random.chance(0.5)) return size;
  return random.chance(0.3) ? random.integer(-9, -1) : -size - random.integer(0, 1);
}

// Overwrites one element, a few or most.
void damage(const Target& target, const serrate_tensor& tensor, Random& random, const std::function<int64_t()>& value) {
  const DeviceTensor& holder = target.log.holder_of(tensor);
  DeviceTensor::Image image = holder.download();
  const Sizes shape = shape_of(tensor);
  const int64_t bytes = dtype_bytes(tensor.dtype);
  for (int64_t count = random.pick<int64_t>({1, 1, 3, 2 * product(shape)}); count > 0; --count) {
    int64_t at = holder.place_of(tensor);
    for (int axis = 0; axis < tensor.rank; ++axis)
      at += random.integer(0, shape[axis] - 1) * tensor.strides[axis] * bytes;
    const int64_t wide = value();
    const auto narrow = static_cast<int32_t>(wide);
    std::memcpy(&image[at], bytes == 4 ? static_cast<const void*>(&narrow) : &wide, bytes);
  }
  holder.upload(image);
}

Outcome complete_with_status(const Target& target) {
  const Backend& backend = target.backend;
  const DeviceTensor status = output(backend, kInt64, {SERRATE_STATUS_SIZE});
  const Outcome outcome = target.call.with_tensor_at(target.status_offset().value(), status).complete(backend);
  int64_t copy[SERRATE_STATUS_SIZE] = {};
  must(serrate_copy_to_host(backend.context, copy, status.data(), sizeof copy, backend.stream));
  Outcome recorded = serrate_status_error(copy);
  CHECK(outcome.code == (backend.is_gpu ? SERRATE_OK : recorded.code));
  CHECK(status.guards_intact());
  return recorded;
}

bool is_written(const Target& target, const Field& field) {
  return std::ranges::any_of(target.fields, [&](const Field& other) {
    return other.is_output && target.log.holder_of(other.tensor).holds(field.tensor);
  });
}

// Returns whether the call met a fault.
bool try_damaged(const Target& target, const Field& victim, Random& random, const Snapshot& right) {
  const bool is_wild = random.chance(0.5);
  const bool may_be_large = victim.name != "lengths" || target.call.name() != "lengths_to_offsets";
  const int64_t reach = random.pick({3, 40, 300});
  INFO(victim.name, ", wild: ", is_wild);
  damage(target, victim.tensor, random,
         [&] { return is_wild ? wild_value(random, victim.tensor.dtype, may_be_large) : random.integer(0, reach); });
  const Snapshot damaged(target);
  const Outcome outcome = random.chance(0.5) ? complete_with_status(target) : target.call.complete(target.backend);
  if (outcome.code == SERRATE_ERROR_DEVICE) must(outcome);
  CHECK(succeeds(finish(target.backend)));
  for (const Field& field : target.fields) CHECK(target.log.holder_of(field.tensor).guards_intact());
  CHECK(damaged.is_unchanged([&](const Field& field) { return !is_written(target, field); }));
  if (outcome.code == SERRATE_OK && !is_wild) return false;
  if (outcome.code == SERRATE_OK && victim.name == "page_table") {  // No sequence uses those entries.
    CHECK(right.is_unchanged([](const Field& field) { return field.is_output; }));
    return false;
  }
  const std::string name = target.operation.name;
  CHECK(fails_with(outcome, SERRATE_ERROR_FAULT, "fault in " + name.substr(0, name.find("_backward"))));
  CHECK(damaged.is_unchanged([&](const Field& field) {
    return field.name == "new_cache_lengths" || name == "append_to_cache" || name == "rotary";
  }));
  return true;
}

}  // namespace

TEST_SUITE("robustness/corruption") {
  TEST_CASE("damaged indices are a fault or are valid, and never reach other memory") {
    constexpr int kTriesOfEach = 6;
    int64_t calls = 0, faults = 0;
    before_every_operation(3, [&](const Target& target, Random& random) {
      if (std::ranges::none_of(target.fields, holds_indices)) return;
      const Snapshot before(target);
      must(target.call.complete(target.backend));
      const Snapshot right(target);
      before.restore();
      for (const Field& victim : target.fields) {
        for (int tries = holds_indices(victim) ? kTriesOfEach : 0; tries > 0; --tries, ++calls) {
          faults += try_damaged(target, victim, random, right) ? 1 : 0;
          before.restore();
        }
      }
    });
    CHECK(2 * faults > calls);
    std::printf("[serrate] %ld calls with damaged indices, %ld of them faults\n", calls, faults);
  }

  TEST_CASE("a model reports a wild id or mask, and goes on working") {
    Random random(setting("SERRATE_TEST_SEED", 1));
    for (const Backend& backend : backends()) {
      for (const serrate_model_options& options : {serrate_model_options{},
                                                   {.zero_padding = 1},
                                                   {.disabled_passes = SERRATE_PASS_REMOVE_PADDING},
                                                   {.disabled_passes = SERRATE_PASS_ALL}}) {
        const Model model = make_encoder(backend, options);
        for (int64_t round = setting("SERRATE_TEST_CASES", 8); round > 0; --round) {
          INFO(backend.name, ", disabled passes ", options.disabled_passes, ", zero_padding ", options.zero_padding,
               ", round ", round);
          const Sentences good(random);
          Sentences bad = good;
          // While padded rows are computed, any mask means what the graph says.
          const bool spoils_mask = options.zero_padding != 0 && random.chance(0.3);
          const int64_t wild = random.chance(0.3) ? random.pick({kVocabulary, -kVocabulary - 1})
                                                  : random.pick({1, -1}) * (int64_t{1} << random.integer(30, 62));
          (spoils_mask ? bad.mask : bad.ids)[good.some_token(random)] = static_cast<double>(wild);
          const EncoderRun run(backend, model, bad);
          CHECK(fails_with(run.complete(), SERRATE_ERROR_FAULT, text("is %ld", wild)));
          CHECK(run.states.guards_intact());
          CHECK(encodes(backend, model, good));
        }
      }
    }
  }
}
