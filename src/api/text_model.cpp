#include "serrate/text_model.h"

#include "api/boundary.hpp"
#include "api/tokens.hpp"

using namespace serrate;

struct serrate_text_model : text::TextModel {
  using TextModel::TextModel;
};

namespace {

// Guards `body(model)`, with the model's device selected.
template <class Body>
serrate_error* with_model(const char* entry, const serrate_text_model* handle, Body body) {
  return guarded(entry, [&] {
    const text::TextModel& model = deref(handle, "model");
    const DeviceScope scope(model.context());
    body(model);
  });
}

}  // namespace

serrate_error* serrate_text_model_load(serrate_context* context, const char* folder,
                                       const serrate_text_model_options* options, serrate_text_model** model) {
  if (model != nullptr) *model = nullptr;
  return on_device(__func__, context, [&](const Context&) {
    serrate_text_model*& result = deref(model, "model");
    const auto chosen = options == nullptr ? serrate_text_model_options{} : read_versioned(options, "options");
    result = new serrate_text_model(context->shared, &deref(folder, "folder"), chosen);
  });
}

void serrate_text_model_destroy(serrate_text_model* model) { delete model; }

serrate_error* serrate_text_model_describe(const serrate_text_model* model, serrate_text_model_info* info) {
  return guarded(__func__, [&] { write_versioned(info, "info", deref(model, "model").info()); });
}

const char* serrate_text_model_label(const serrate_text_model* model, int64_t index) {
  return model != nullptr && index >= 0 && index < std::ssize(model->labels()) ? model->labels()[index].c_str() : "";
}

serrate_error* serrate_text_model_embed(const serrate_text_model* model, const serrate_text_model_args* args,
                                        const int32_t* cancel) {
  return with_model(__func__, model, [&](const text::TextModel& m) { m.embed(read_versioned(args, "args"), cancel); });
}

serrate_error* serrate_text_model_score(const serrate_text_model* model, const serrate_text_model_args* args,
                                        const int32_t* cancel) {
  return with_model(__func__, model, [&](const text::TextModel& m) { m.score(read_versioned(args, "args"), cancel); });
}

serrate_error* serrate_text_model_embed_tokens(const serrate_text_model* model, const serrate_text_model_args* args,
                                               const int32_t* cancel, serrate_tokens** tokens) {
  if (tokens != nullptr) *tokens = nullptr;
  return with_model(__func__, model, [&](const text::TextModel& m) {
    serrate_tokens*& result = deref(tokens, "tokens");
    result = new serrate_tokens{m.embed_tokens(read_versioned(args, "args"), cancel)};
  });
}

serrate_error* serrate_text_model_trim(const serrate_text_model* model) {
  return with_model(__func__, model, [](const text::TextModel& m) { m.trim(); });
}
