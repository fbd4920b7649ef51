#include <filesystem>

#include "api/boundary.hpp"
#include "api/graph.hpp"
#include "graph/import/huggingface/import.hpp"
#include "graph/loaded_model.hpp"

using namespace serrate;
using graph::LoadedModel;
using graph::Model;
using graph::Port;

struct serrate_model {
  LoadedModel model;
};

namespace {

template <class Import>
serrate_error* make_model(const char* entry, serrate_context* context, const serrate_model_options* options,
                          serrate_model** model, Import import) {
  if (model != nullptr) *model = nullptr;
  return on_device(entry, context, [&](const Context&) {
    serrate_model*& result = deref(model, "model");
    const auto chosen = options == nullptr ? serrate_model_options{} : read_versioned(options, "options");
    // The source ends with this statement, so that each of the file's weights can go as soon as it is prepared.
    graph::Imported imported = import();
    result = new serrate_model{{context->shared, std::move(imported), chosen}};
  });
}

// Guards `body(model)`, with the model's device selected.
template <class Body>
serrate_error* with_model(const char* entry, const serrate_model* handle, Body body) {
  return guarded(entry, [&] {
    const LoadedModel& model = deref(handle, "model").model;
    const DeviceScope scope(model.usual().context());
    body(model);
  });
}

// The same, for work on a stream of the caller's.
template <class Body>
serrate_error* with_model(const char* entry, const serrate_model* handle, void* stream, Body body) {
  return guarded(entry, [&] {
    const LoadedModel& model = deref(handle, "model").model;
    const DeviceScope scope(model.usual().context(), stream);
    body(model);
  });
}

const Port& port_at(const std::vector<Port>& ports, int64_t index) {
  require(index >= 0 && index < std::ssize(ports), "index is {}; it must be below {}", index, ports.size());
  return ports[index];
}

const char* name_at(const std::vector<Port>& ports, int64_t index) {
  return index >= 0 && index < std::ssize(ports) ? ports[index].name.c_str() : "";
}

Model::Tensors list(const serrate_tensor* tensors, int64_t count, const char* name) {
  require(count >= 0, "the count of {} is {}; it must not be negative", name, count);
  return count == 0 ? Model::Tensors() : Model::Tensors(&deref(tensors, name), count);
}

void size_every_output(const LoadedModel::Choice& choice, serrate_tensor* descriptions, int64_t count, void* stream) {
  const std::vector<Port>& outputs = choice.model->outputs();
  require(count == std::ssize(outputs), "description_count is {}; the model has {} outputs", count, outputs.size());
  choice.model->size_outputs(choice.inputs, outputs, &deref(descriptions, "descriptions"), stream);
}

}  // namespace

serrate_error* serrate_model_create(serrate_context* context, const serrate_graph* graph,
                                    const serrate_model_options* options, serrate_model** model) {
  return make_model(__func__, context, options, model,
                    [&] { return graph::onnx::import_model(deref(graph, "graph").source); });
}

serrate_error* serrate_model_load(serrate_context* context, const char* path, const serrate_model_options* options,
                                  serrate_model** model) {
  return make_model(__func__, context, options, model, [&] {
    std::error_code unreadable;
    if (std::filesystem::is_directory(&deref(path, "path"), unreadable)) return graph::huggingface::import_padded(path);
    return graph::onnx::import_model(graph::onnx::read_file(path));
  });
}

void serrate_model_destroy(serrate_model* model) { delete model; }

int64_t serrate_model_input_count(const serrate_model* model) {
  return model == nullptr ? 0 : std::ssize(model->model.usual().inputs());
}

int64_t serrate_model_output_count(const serrate_model* model) {
  return model == nullptr ? 0 : std::ssize(model->model.usual().outputs());
}

const char* serrate_model_input_name(const serrate_model* model, int64_t index) {
  return model == nullptr ? "" : name_at(model->model.usual().inputs(), index);
}

const char* serrate_model_output_name(const serrate_model* model, int64_t index) {
  return model == nullptr ? "" : name_at(model->model.usual().outputs(), index);
}

serrate_error* serrate_model_describe_input(const serrate_model* model, int64_t index, serrate_tensor* description) {
  return guarded(__func__, [&] {
    deref(description, "description") =
        graph::describe(port_at(deref(model, "model").model.usual().inputs(), index).type);
  });
}

serrate_error* serrate_model_describe_output(const serrate_model* model, int64_t index, serrate_tensor* description) {
  return guarded(__func__, [&] {
    deref(description, "description") =
        graph::describe(port_at(deref(model, "model").model.usual().outputs(), index).type);
  });
}

int64_t serrate_model_optional_input_count(const serrate_model* model) {
  return model == nullptr ? 0 : std::ssize(model->model.optional_inputs());
}

const char* serrate_model_optional_input_name(const serrate_model* model, int64_t index) {
  return model == nullptr ? "" : name_at(model->model.optional_inputs(), index);
}

serrate_error* serrate_model_describe_optional_input(const serrate_model* model, int64_t index,
                                                     serrate_tensor* description) {
  return guarded(__func__, [&] {
    deref(description, "description") =
        graph::describe(port_at(deref(model, "model").model.optional_inputs(), index).type);
  });
}

serrate_error* serrate_model_size_output(const serrate_model* model, const serrate_tensor* inputs, int64_t input_count,
                                         int64_t index, serrate_tensor* description, void* stream) {
  return with_model(__func__, model, stream, [&](const LoadedModel& loaded) {
    serrate_tensor& result = deref(description, "description");
    const auto [program, given, made] = loaded.choose(list(inputs, input_count, "inputs"));
    program->size_outputs(given, {&port_at(program->outputs(), index), 1}, &result, stream);
  });
}

serrate_error* serrate_model_size_outputs(const serrate_model* model, const serrate_tensor* inputs, int64_t input_count,
                                          serrate_tensor* descriptions, int64_t description_count, void* stream) {
  return with_model(__func__, model, stream, [&](const LoadedModel& loaded) {
    size_every_output(loaded.choose(list(inputs, input_count, "inputs")), descriptions, description_count, stream);
  });
}

serrate_error* serrate_model_run(const serrate_model* model, const serrate_tensor* inputs, int64_t input_count,
                                 const serrate_tensor* outputs, int64_t output_count, void* stream) {
  return serrate_model_run_cancellable(model, inputs, input_count, outputs, output_count, nullptr, stream);
}

serrate_error* serrate_model_run_cancellable(const serrate_model* model, const serrate_tensor* inputs,
                                             int64_t input_count, const serrate_tensor* outputs, int64_t output_count,
                                             const int32_t* cancel, void* stream) {
  // The plain entry and Python's come through here, and their messages keep the plain name.
  return with_model("serrate_model_run", model, stream, [&](const LoadedModel& loaded) {
    const auto [program, given, made] = loaded.choose(list(inputs, input_count, "inputs"));
    program->run(given, list(outputs, output_count, "outputs"), {cancel, stream});
  });
}

serrate_error* serrate_model_size_packed_outputs(const serrate_model* model, const serrate_tensor* inputs,
                                                 int64_t input_count, const serrate_tensor* offsets,
                                                 serrate_tensor* descriptions, int64_t description_count,
                                                 void* stream) {
  return with_model(__func__, model, stream, [&](const LoadedModel& loaded) {
    size_every_output(loaded.choose_packed(list(inputs, input_count, "inputs"), deref(offsets, "offsets"), stream),
                      descriptions, description_count, stream);
  });
}

serrate_error* serrate_model_run_packed(const serrate_model* model, const serrate_tensor* inputs, int64_t input_count,
                                        const serrate_tensor* offsets, const serrate_tensor* outputs,
                                        int64_t output_count, const int32_t* cancel, void* stream) {
  return with_model(__func__, model, stream, [&](const LoadedModel& loaded) {
    const auto [program, given, made] =
        loaded.choose_packed(list(inputs, input_count, "inputs"), deref(offsets, "offsets"), stream);
    program->run(given, list(outputs, output_count, "outputs"), {cancel, stream});
  });
}

serrate_error* serrate_model_trim(const serrate_model* model) {
  return with_model(__func__, model, [](const LoadedModel& loaded) { loaded.trim(); });
}

serrate_error* serrate_model_memory_statistics(const serrate_model* model, serrate_allocator_statistics* statistics) {
  return with_model(__func__, model, [&](const LoadedModel& loaded) {
    write_versioned(statistics, "statistics", loaded.memory_statistics());
  });
}

const char* serrate_model_text(const serrate_model* model, int32_t kind) {
  if (model == nullptr || kind < 0 || kind >= std::ssize(model->model.texts())) return "";
  return model->model.texts()[kind].c_str();
}

serrate_error* serrate_model_write_dumps(const serrate_model* model, const char* directory) {
  return guarded(__func__, [&] { deref(model, "model").model.write_dumps(&deref(directory, "directory")); });
}

const char* serrate_model_operator_name(const serrate_model* model, int64_t index) {
  if (model == nullptr || index < 0 || index >= std::ssize(model->model.operator_counts())) return "";
  return std::next(model->model.operator_counts().begin(), index)->first.c_str();
}

int64_t serrate_model_operator_count(const serrate_model* model, const char* name) {
  if (model == nullptr || name == nullptr) return 0;
  const auto& counts = model->model.operator_counts();
  const auto found = counts.find(name);
  return found == counts.end() ? 0 : found->second;
}
