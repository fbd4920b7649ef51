// A config.json, in which no setting may go unread unless it is known to change nothing.
#pragma once

#include <set>
#include <vector>

#include "core/settings.hpp"

namespace serrate::graph::huggingface {

class Config {
 public:
  explicit Config(const Setting& file) : file_(file) {}

  // The first of these that the file has. The names must outlive the result.
  Setting get(std::string_view key, std::string_view older_key = {});
  // Whether it is there, and null.
  bool is_null(std::string_view key) const;
  // A count above 0. Without `absent` it must be there.
  int64_t size(std::string_view key, std::string_view older_key = {}, int64_t absent = 0);
  // A number above 0.
  double positive(std::string_view key, double absent);
  bool flag(std::string_view key, bool absent) { return get(key).flag_or(absent); }
  // A SERRATE_ACTIVATION_ value.
  int32_t activation(std::string_view key, std::string_view absent);

  // `harmless` adds to the settings that every family may have. It is a list of shell patterns with spaces between,
  // each for a name or for NAME=VALUE. A null is always harmless.
  void refuse_unread(std::string_view harmless) const;

 private:
  const Setting& file_;
  std::set<std::string_view> read_;
};

// The angle for each pair of a head's channels at position 1. `parameters` is rope_parameters or rope_scaling, or null.
std::vector<float> rotary_frequencies(const Setting& parameters, double theta, int64_t head_size);

}  // namespace serrate::graph::huggingface
