#include "core/fault_site.hpp"

#include <map>

#include "core/fork.hpp"
#include "core/problems/generic.hpp"

namespace serrate {
namespace {

constexpr int64_t kMostSites = 4096;
constexpr int kNumberShift = 48;  // Above the letters of kModelTag.

struct Sites {
  Mutex mutex;
  std::vector<std::vector<std::string>> origins;
  std::map<std::vector<std::string>, int64_t> places;
};

// Never destroyed, since other threads may still run at exit.
Sites& sites() {
  static Sites& table = *new Sites;
  return table;
}

}  // namespace

int64_t add_fault_site(const std::vector<std::string>& origins) {
  Sites& table = sites();
  const std::lock_guard lock(table.mutex);
  const auto known = table.places.find(origins);
  const int64_t index = known == table.places.end() ? std::ssize(table.origins) : known->second;
  if (index == kMostSites) return kModelTag;
  if (known == table.places.end()) {
    table.origins.push_back(origins);
    table.places.emplace(origins, index);
  }
  return kModelTag + ((index + 1) << kNumberShift);
}

std::vector<std::string> origins_of(int64_t operation) {
  const int64_t number = operation >> kNumberShift;
  if (number <= 0 || operation - (number << kNumberShift) != kModelTag) return {};
  Sites& table = sites();
  const std::lock_guard lock(table.mutex);
  return number <= std::ssize(table.origins) ? table.origins[number - 1] : std::vector<std::string>();
}

}  // namespace serrate
