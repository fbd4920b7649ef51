/* Optional inputs, cancelling and packed tokens. */
#include <string.h>

#include "additions.h"

/* Takes the graph. */
static serrate_model* model_of(serrate_graph* graph) {
  const serrate_model_options options = {.struct_size = sizeof options, .zero_padding = 1};
  serrate_model* model;
  MUST(serrate_model_create(context, graph, &options, &model));
  serrate_graph_destroy(graph);
  return model;
}

static void check_optional_inputs(void) {
  const float ten = 10;
  const serrate_tensor usual = serrate_dense_tensor(&ten, F32, 1, (const int64_t[]){1});
  serrate_graph* graph;
  MUST(serrate_graph_create(20, &graph));
  MUST(serrate_graph_add_input(graph, "x", F32, "rows"));
  MUST(serrate_graph_add_input(graph, "term", F32, "1"));
  MUST(serrate_graph_add_constant(graph, "term", &usual));
  MUST(serrate_graph_add_node(graph, "Add", "x, term", "y", ""));
  MUST(serrate_graph_add_output(graph, "y"));
  serrate_model* model = model_of(graph);

  const serrate_tensor inputs[] = {input(F32, "2", "1 2"), input(F32, "1", "5")};
  serrate_tensor term, y;
  EXPECT(serrate_model_input_count(model) == 1 && serrate_model_optional_input_count(model) == 1);
  EXPECT(strcmp(serrate_model_optional_input_name(model, 0), "term") == 0);
  MUST(serrate_model_describe_optional_input(model, 0, &term));
  MUST(serrate_model_size_outputs(model, inputs, 1, &y, 1, stream));
  EXPECT(term.dtype == F32 && term.shape[0] == 1 && y.rank == 1 && y.shape[0] == 2);

  int32_t cancel = 0;
  y = output(F32, "2", "11 12");
  MUST(serrate_model_run_cancellable(model, inputs, 1, &y, 1, &cancel, stream));
  VERIFY();
  MUST(serrate_model_trim(model));
  y = output(F32, "2", "6 7");
  MUST(serrate_model_run_cancellable(model, inputs, 2, &y, 1, NULL, stream));
  VERIFY();
  cancel = 1;
  EXPECT_CODE(serrate_model_run_cancellable(model, inputs, 1, &y, 1, &cancel, stream), SERRATE_ERROR_CANCELLED);
  serrate_model_destroy(model);
}

/* The model looks each id up, and multiplies by the mask. */
static void check_packed_tokens(void) {
  const float entries[] = {5, 6, 7};
  const serrate_tensor table = serrate_dense_tensor(entries, F32, 1, (const int64_t[]){3});
  serrate_graph* graph;
  MUST(serrate_graph_create(20, &graph));
  MUST(serrate_graph_add_input(graph, "input_ids", I64, "batch, length"));
  MUST(serrate_graph_add_input(graph, "attention_mask", I64, "batch, length"));
  MUST(serrate_graph_add_constant(graph, "table", &table));
  MUST(serrate_graph_add_node(graph, "Gather", "table, input_ids", "found", ""));
  MUST(serrate_graph_add_node(graph, "Cast", "attention_mask", "kept", "to=1"));
  MUST(serrate_graph_add_node(graph, "Mul", "found, kept", "y", ""));
  MUST(serrate_graph_add_output(graph, "y"));
  serrate_model* model = model_of(graph);

  const serrate_tensor inputs[2] = {input(I32, "3", "2 0 1")}, offsets = input(I32, "3", "0 1 3");
  serrate_tensor y;
  MUST(serrate_model_size_packed_outputs(model, inputs, 2, &offsets, &y, 1, stream));
  EXPECT(y.dtype == F32 && y.rank == 1 && y.shape[0] == 3);
  y = output(F32, "3", "7 5 6");
  MUST(serrate_model_run_packed(model, inputs, 2, &offsets, &y, 1, NULL, stream));
  VERIFY();
  serrate_model_destroy(model);
}

void check_added_runs(void) {
  check_optional_inputs();
  check_packed_tokens();
}
