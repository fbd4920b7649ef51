#include "ops/linear/tuning.hpp"

#include "api/boundary.hpp"
#include "core/tuning/table.hpp"

using namespace serrate;

serrate_error* serrate_tune(serrate_context* context, const serrate_tune_args* args, serrate_tune_result* result) {
  return on_device(__func__, context, [&](const Context& device) {
    if (result != nullptr) versioned_size(result, "result");
    const serrate_tune_result found = tune(device, read_versioned(args, "args"));
    if (result != nullptr) write_versioned(result, "result", found);
  });
}

serrate_error* serrate_tuning_load(serrate_context* context, const char* path) {
  return guarded(__func__, [&] { deref(context, "context").shared->tuning->load(&deref(path, "path")); });
}

serrate_error* serrate_tuning_save(serrate_context* context, const char* path) {
  return guarded(__func__, [&] { deref(context, "context").shared->tuning->save(&deref(path, "path")); });
}
