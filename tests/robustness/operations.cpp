#include "robustness/operations.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <sstream>

namespace robustness {
namespace {

struct Abi {
  std::map<std::string, std::vector<Field>> tensors;  // Of each struct.
  std::map<std::string, std::string> structs;         // Of each operation.
};

Abi read_baseline() {
  std::istringstream baseline(
#include "baseline.inc"
  );
  Abi abi;
  char current[128] = "", name[128], type[128];
  size_t offset = 0;
  for (std::string line; std::getline(baseline, line);) {
    if (std::sscanf(line.c_str(), "struct %127s of size %zu", name, &offset) == 2) {
      std::strcpy(current, name);
    } else if (std::sscanf(line.c_str(), " %127[a-z0-9_]: serrate_tensor at %zu", name, &offset) == 2) {
      abi.tensors[current].push_back({name, offset});
    } else if (std::sscanf(line.c_str(), "function serrate_%127[^@]%*[^,], const %127[^*]", name, type) == 2) {
      const std::string entry = name, suffix = "_workspace_size";
      if (entry.ends_with(suffix)) abi.structs[entry.substr(0, entry.size() - suffix.size())] = type;
    }
  }
  return abi;
}

const Abi& abi() {
  static const Abi known = read_baseline();
  return known;
}

const std::vector<Field>& tensors_of(const Operation& operation) {
  return abi().tensors.at(abi().structs.at(operation.name));
}

bool lists(const char* list, const std::string& name) {
  std::istringstream words(list);
  for (std::string word; words >> word;) {
    if (word.ends_with('*') ? name.starts_with(word.substr(0, word.size() - 1)) : name == word) return true;
  }
  return false;
}

std::vector<Field> fields_in_use(const Operation& operation, const Invocation& call) {
  std::vector<Field> fields;
  for (Field field : tensors_of(operation)) {
    field.tensor = call.tensor_at(field.offset);
    field.is_output = field.name == "status" || lists(operation.outputs, field.name);
    if (span_bytes(field.tensor) > 0 && !lists(operation.ignored, field.name)) fields.push_back(field);
  }
  return fields;
}

}  // namespace

std::vector<std::string> operations_in_abi() {
  std::vector<std::string> names;
  for (const auto& entry : abi().structs) names.push_back(entry.first);
  return names;
}

bool Target::may_be_in_place(const Field& output, const Field& other) const {
  return lists(operation.in_place, output.name + "=" + other.name) ||
         lists(operation.in_place, other.name + "=" + output.name);
}

std::optional<size_t> Target::status_offset() const {
  for (const Field& field : tensors_of(operation)) {
    if (field.name == "status") return field.offset;
  }
  return {};
}

Snapshot::Snapshot(const Target& target) : target_(target) {
  for (const Field& field : target.fields) images_.push_back(target.log.holder_of(field.tensor).download());
}

void Snapshot::restore() const {
  for (size_t i = 0; i < images_.size(); ++i) target_.log.holder_of(target_.fields[i].tensor).upload(images_[i]);
}

Verdict Snapshot::is_unchanged(const std::function<bool(const Field&)>& chosen) const {
  for (size_t i = 0; i < images_.size(); ++i) {
    const Field& field = target_.fields[i];
    if (chosen(field) && target_.log.holder_of(field.tensor).download() != images_[i]) return {field.name + " changed"};
  }
  return {};
}

Verdict Snapshot::is_unchanged() const {
  return is_unchanged([](const Field&) { return true; });
}

Results::Results(const Target& target) : target_(target) {
  for (const Field& field : target.fields) {
    arrays_.push_back(field.is_output ? target.log.holder_of(field.tensor).read() : Array{});
  }
}

Verdict Results::recur(double share) const {
  const Results now(target_);
  for (size_t i = 0; i < arrays_.size(); ++i) {
    double largest = 1;
    for (const double value : arrays_[i].values)
      largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
    const Verdict verdict =
        share == 0 ? same_bits(now.arrays_[i], arrays_[i]) : is_close(now.arrays_[i], arrays_[i], share * largest);
    if (!verdict) return {target_.fields[i].name + ": " + verdict.problem};
  }
  return {};
}

void before_every_operation(int64_t rounds, const std::function<void(const Target&, Random&)>& meddle) {
  const int64_t first = setting("SERRATE_TEST_SEED", 1);
  for (int64_t seed = first; seed < first + setting("SERRATE_TEST_CASES", rounds); ++seed) {
    for (const Operation& operation : operations()) {
      INFO(std::string(operation.name), " with SERRATE_TEST_SEED=", seed, " SERRATE_TEST_CASES=1");
      Random random(static_cast<uint64_t>(seed) << 8 | static_cast<uint64_t>(&operation - operations().data()));
      const uint64_t meddling_seed = random.bits();
      size_t calls = 0;
      const TensorLog log;
      const CallObserver observer([&](const Backend& backend, const Invocation& call) {
        if (call.name() != operation.name) return;
        INFO(backend.name);
        ++calls;
        Random meddling(meddling_seed);
        meddle({operation, backend, call, fields_in_use(operation, call), log}, meddling);
      });
      operation.draw(random);
      CHECK(calls >= backends().size());
    }
  }
}

}  // namespace robustness
