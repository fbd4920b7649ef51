#include "graph/ir/excerpt.hpp"

#include <fmt/core.h>

#include <unordered_map>
#include <vector>

namespace serrate::graph {
namespace {

constexpr size_t kMostLineBytes = 1024;
constexpr size_t kMostListBytes = 4096;

std::string without_names(std::string_view remark) {
  std::string rest;
  for (size_t start = 0; (start = remark.find(" '")) != remark.npos;) {
    rest += remark.substr(0, start);
    // A name may hold quotes. The one that ends it has no letter behind it.
    size_t end = start + 1;
    do {
      end = remark.find('\'', end + 1);
    } while (end < remark.size() - 1 && std::string_view(" ,:;)").find(remark[end + 1]) == remark.npos);
    if (end == remark.npos) return rest;
    remark.remove_prefix(end + 1);
  }
  return rest.append(remark);
}

}  // namespace

std::string abridged(std::span<const std::string> remarks) {
  std::unordered_map<std::string, size_t> places;
  std::vector<std::vector<std::string_view>> causes;
  for (const std::string& remark : remarks) {
    const auto [place, is_new] = places.emplace(without_names(remark), causes.size());
    (is_new ? causes.emplace_back() : causes[place->second]).push_back(remark);
  }
  std::string text;
  size_t left = remarks.size();
  for (const auto& alike : causes) {
    if (text.size() >= kMostListBytes) return text + fmt::format("  and {} more, of other causes\n", left);
    size_t named = 0;
    for (; named < std::min(alike.size(), kMostNamed) && text.size() < kMostListBytes; ++named) {
      text += fmt::format("  {}\n", shortened(alike[named], kMostLineBytes));
    }
    if (named < alike.size()) text += fmt::format("  and {} more like that\n", alike.size() - named);
    left -= alike.size();
  }
  return text;
}

}  // namespace serrate::graph
