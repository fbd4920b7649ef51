// The parts of a Source, from the lists and tensors that the C ABI takes.
#pragma once

#include "core/tensor.hpp"
#include "graph/import/onnx/source.hpp"

namespace serrate::graph::onnx {

SourcePort parse_input(const std::string& name, DType dtype, std::string_view shape);
SourceNode parse_node(const std::string& type, std::string_view inputs, std::string_view outputs,
                      std::string_view attributes);
Constant copy_constant(const Tensor& tensor);

}  // namespace serrate::graph::onnx
