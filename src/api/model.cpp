#include "graph/model.hpp"

#include "api/boundary.hpp"
#include "api/graph.hpp"

using namespace serrate;
using graph::Model;

struct serrate_model {
  Model model;
};

namespace {

template <class MakeGraph>
serrate_error* make_model(const char* entry, serrate_context* context, const serrate_model_options* options,
                          serrate_model** model, MakeGraph make_graph) {
  if (model != nullptr) *model = nullptr;
  return on_device(entry, context, [&](const Context&) {
    serrate_model*& result = deref(model, "model");
    const auto chosen = options == nullptr ? serrate_model_options{} : read_versioned(options, "options");
    result = new serrate_model{{context->shared, make_graph(), chosen}};
  });
}

// Guards `body(model)`, with the model's device selected.
template <class Body>
serrate_error* with_model(const char* entry, const serrate_model* handle, Body body) {
  return guarded(entry, [&] {
    const Model& model = deref(handle, "model").model;
    const DeviceScope scope(model.context());
    body(model);
  });
}

const Model::Port& port_at(const std::vector<Model::Port>& ports, int64_t index) {
  require(index >= 0 && index < std::ssize(ports), "index is {}; it must be below {}", index, ports.size());
  return ports[index];
}

const char* name_at(const std::vector<Model::Port>& ports, int64_t index) {
  return index >= 0 && index < std::ssize(ports) ? ports[index].name.c_str() : "";
}

Model::Tensors list(const serrate_tensor* tensors, int64_t count, const char* name) {
  require(count >= 0, "the count of {} is {}; it must not be negative", name, count);
  return count == 0 ? Model::Tensors() : Model::Tensors(&deref(tensors, name), count);
}

}  // namespace

serrate_error* serrate_model_create(serrate_context* context, const serrate_graph* graph,
                                    const serrate_model_options* options, serrate_model** model) {
  return make_model(__func__, context, options, model,
                    [&] { return graph::onnx::import_graph(deref(graph, "graph").source); });
}

serrate_error* serrate_model_load(serrate_context* context, const char* path, const serrate_model_options* options,
                                  serrate_model** model) {
  return make_model(__func__, context, options, model,
                    [&] { return graph::onnx::import_graph(graph::onnx::read_file(&deref(path, "path"))); });
}

void serrate_model_destroy(serrate_model* model) { delete model; }

int64_t serrate_model_input_count(const serrate_model* model) {
  return model == nullptr ? 0 : std::ssize(model->model.inputs());
}

int64_t serrate_model_output_count(const serrate_model* model) {
  return model == nullptr ? 0 : std::ssize(model->model.outputs());
}

const char* serrate_model_input_name(const serrate_model* model, int64_t index) {
  return model == nullptr ? "" : name_at(model->model.inputs(), index);
}

const char* serrate_model_output_name(const serrate_model* model, int64_t index) {
  return model == nullptr ? "" : name_at(model->model.outputs(), index);
}

serrate_error* serrate_model_describe_input(const serrate_model* model, int64_t index, serrate_tensor* description) {
  return guarded(__func__, [&] {
    deref(description, "description") = graph::describe(port_at(deref(model, "model").model.inputs(), index).type);
  });
}

serrate_error* serrate_model_describe_output(const serrate_model* model, int64_t index, serrate_tensor* description) {
  return guarded(__func__, [&] {
    deref(description, "description") = graph::describe(port_at(deref(model, "model").model.outputs(), index).type);
  });
}

serrate_error* serrate_model_size_output(const serrate_model* model, const serrate_tensor* inputs, int64_t input_count,
                                         int64_t index, serrate_tensor* description, void* stream) {
  return with_model(__func__, model, [&](const Model& loaded) {
    deref(description, "description") =
        loaded.size_output(list(inputs, input_count, "inputs"), port_at(loaded.outputs(), index), stream);
  });
}

serrate_error* serrate_model_run(const serrate_model* model, const serrate_tensor* inputs, int64_t input_count,
                                 const serrate_tensor* outputs, int64_t output_count, void* stream) {
  return with_model(__func__, model, [&](const Model& loaded) {
    loaded.run(list(inputs, input_count, "inputs"), list(outputs, output_count, "outputs"), stream);
  });
}

serrate_error* serrate_model_memory_statistics(const serrate_model* model, serrate_allocator_statistics* statistics) {
  return with_model(__func__, model, [&](const Model& loaded) {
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
