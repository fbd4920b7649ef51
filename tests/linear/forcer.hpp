// Chooses a product's kernel through the tuning table.
#pragma once

#include "cuda/gemm/tiling.hpp"
#include "linear/products.hpp"
#include "linear/tuning_files.hpp"

namespace linear_tests {

inline serrate_tune_args args_for(const Product& product, double budget_seconds) {
  return {sizeof(serrate_tune_args),
          product.x.shape[0],
          product.x.shape[1],
          product.weight.shape[0],
          product.x.dtype,
          product.out_dtype,
          product.bias.dtype,
          product.activation,
          SERRATE_WEIGHTS_OUT_IN,
          0,
          budget_seconds};
}

// Puts any choice in a context's table for one product, by editing the line that tuning it wrote.
class Forcer {
 public:
  Forcer(const Backend& like, const Product& product) : backend(like) {
    const serrate_tune_args args = args_for(product, 1e-9);
    must(serrate_tune(backend.context, &args, nullptr));
    must(serrate_tuning_save(backend.context, folder_.path("file").c_str()));
    const std::string text = folder_.read("file");
    key_ = text.substr(0, text.find("->"));
  }

  // Moves on to the product that differs only in its operands' type, without tuning that one.
  void retype(const std::string& from, const std::string& to) {
    key_.replace(key_.find("type=" + from), from.size() + 5, "type=" + to);
  }

  void force(const std::string& choice) {
    const std::string text = key_ + "-> " + choice + " time=" + std::to_string(++time_);
    must(serrate_tuning_load(backend.context, folder_.write("file", text).c_str()));
  }

  const OwnContext backend;

 private:
  Folder folder_;
  std::string key_;
  int64_t time_ = int64_t{1} << 40;
};

inline std::vector<std::string> every_kernel() {
  std::vector<std::string> choices = {"kernel=few_rows", "kernel=mma", "kernel=cublaslt_first", "kernel=ping_pong"};
  for (const auto& tile : serrate::cuda::kWgmmaTiles) {
    for (const int cluster : {1, 2}) {
      for (const int lead : {0, serrate::cuda::kMaxLead}) {
        choices.push_back(
            text("kernel=wgmma rows=%d columns=%d cluster=%d lead=%d", tile.rows, tile.columns, cluster, lead));
      }
    }
  }
  return choices;
}

}  // namespace linear_tests
