// From protobuf to a Source. The numbers are the fields' tags in onnx.proto. Only the branches of an If recurse, to
// a fixed depth. Other subgraphs and nested types are skipped unread, however deep the file.
#include <charconv>
#include <cstring>
#include <set>
#include <tuple>

#include "graph/import/onnx/files.hpp"
#include "graph/import/onnx/message.hpp"
#include "graph/import/onnx/source.hpp"

namespace serrate::graph::onnx {
namespace {

constexpr size_t kMaxFileBytes = (size_t{1} << 31) - 1;  // Protobuf's own limit.
constexpr size_t kMaxNodePorts = 1 << 16;
constexpr int kMaxBranchDepth = 16;
// Weights may share external bytes, but a model may keep a copy for each.
constexpr size_t kMaxExternalRepeats = 64;

template <class T>
T& add_entry(std::vector<T>& list, size_t limit, const char* what) {
  require_supported(list.size() < limit, "it has more than {} {}, the limit", limit, what);
  return list.emplace_back();
}

struct TensorFields {
  std::string name;
  Integers shape;
  int64_t type = 0;
  bool is_external = false;
  std::string_view message;
  std::optional<std::string_view> raw;
  std::optional<Extent> unread_raw;  // An initializer's, which is still in the file.
  std::map<std::string, std::string> external;
};

TensorFields read_tensor_fields(std::string_view bytes) {
  TensorFields tensor;
  tensor.message = bytes;
  for (Message message(bytes); message.next();) {
    if (message.tag() == 1) message.append(tensor.shape);
    if (message.tag() == 2) tensor.type = message.integer();
    if (message.tag() == 8) tensor.name = message.text();
    if (message.tag() == 9) tensor.raw = message.bytes();
    if (message.tag() == 13) {
      std::string key, value;
      for (Message entry = message.message(); entry.next();) (entry.tag() == 1 ? key : value) = entry.text();
      tensor.external[key] = value;
    }
    if (message.tag() == 14) tensor.is_external = message.integer() == 1;
  }
  return tensor;
}

// Takes the elements that a tensor lists by type. It counts them, and stores them if it has a constant.
struct Listed {
  Constant* constant = nullptr;
  int64_t count = 0;

  void push_back(double value) {
    if (constant) constant->set(count, value);
    ++count;
  }
  void push_back(int64_t value) {
    if (constant && is_float(constant->dtype())) {
      static_cast<uint16_t*>(constant->mutable_data())[count] = static_cast<uint16_t>(value);
    } else if (constant) {
      constant->set_integer(count, value);
    }
    ++count;
  }
};

int64_t read_listed(Message message, DType dtype, Constant* constant) {
  const bool is_real = dtype == DType::kFloat32 || dtype == DType::kFloat64;
  Listed listed{constant};
  while (message.next()) {
    if (is_real && message.tag() == 4) {
      message.append_floats(listed);
    } else if (is_real && message.tag() == 10) {
      message.append_doubles(listed);
    } else if (!is_real && (message.tag() == 5 || message.tag() == 7)) {
      message.append(listed);
    }
  }
  return listed.count;
}

Constant listed_constant(const TensorFields& tensor, DType dtype) {
  const int64_t given = read_listed(Message(tensor.message), dtype, nullptr);
  require(given == count_elements(tensor.shape), "its shape {} does not match its {} elements",
          text_of(to_shape(tensor.shape)), given);
  Constant constant(dtype, tensor.shape);
  read_listed(Message(tensor.message), dtype, &constant);
  return constant;
}

// Room for a tensor that is stored as so many bytes.
Constant stored_constant(size_t bytes, DType dtype, const Integers& shape) {
  const auto needed = static_cast<size_t>(count_elements(shape) * size_of(dtype));
  require(bytes == needed, "{}{} takes {} bytes, but it has {}", name_of(dtype), text_of(to_shape(shape)), needed,
          bytes);
  return {dtype, shape};
}

size_t external_number(const TensorFields& tensor, const char* key, size_t absent) {
  const auto found = tensor.external.find(key);
  if (found == tensor.external.end()) return absent;
  const std::string& text = found->second;
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  require(error == std::errc() && end == text.data() + text.size(), "its external {} is '{}', not a count", key, text);
  return value;
}

// Adds the names that a branch reads but does not define.
void add_outer_names(const Source& branch, std::set<std::string>& names) {
  std::set<std::string_view> own = {""};
  for (const auto& constant : branch.constants) own.insert(constant.first);
  for (const SourceNode& node : branch.nodes) own.insert(node.outputs.begin(), node.outputs.end());
  const auto read = [&](const std::string& name) {
    if (!own.contains(name)) names.insert(name);
  };
  for (const SourceNode& node : branch.nodes) std::ranges::for_each(node.inputs, read);
  for (const SourcePort& port : branch.outputs) read(port.name);
}

class Reader {
 public:
  Reader(ModelBytes& bytes, ExternalFiles& external) : bytes_(bytes), external_(external) {}

  Source read_model() {
    require_supported(bytes_.size() <= kMaxFileBytes, "it is over 2 GiB, the limit; keep weights as external data");
    const auto [graphs, fields] = bytes_.split({0, bytes_.size()}, 7);
    int64_t ir_version = 0;
    bool has_opsets = false;
    for (Message model(fields); model.next();) {
      if (model.tag() == 1) {
        ir_version = model.integer();
      } else if (model.tag() == 7) {
        model.bytes();  // It has the wrong encoding, or it would have been left.
      } else if (model.tag() == 8) {
        read_opset(model.message());
        has_opsets = true;
      }
    }
    require(!graphs.empty() && has_opsets, "it is truncated, or not ONNX: it holds no {}",
            graphs.empty() ? "graph" : "opset");
    require_supported(ir_version >= 0 && ir_version <= kLastIrVersion,
                      "its IR version is {}, and the newest supported is {}", ir_version, kLastIrVersion);
    require_supported(source_.opset <= kLastOpset,
                      "its opset is {}, and the newest supported is {}; export it for an older one", source_.opset,
                      kLastOpset);
    const auto [initializers, graph] = bytes_.split(graphs.back(), 5);
    read_graph(Message(graph));
    for (const Extent& initializer : initializers) read_initializer(initializer);
    return std::move(source_);
  }

 private:
  void read_opset(Message message) {
    std::string domain;
    int64_t version = 0;
    while (message.next()) {
      if (message.tag() == 1) domain = message.text();
      if (message.tag() == 2) version = message.integer();
    }
    // Of several, ONNX binds the highest.
    if (domain.empty() || domain == "ai.onnx") source_.opset = std::max(source_.opset, version);
  }

  void read_initializer(Extent message) {
    const auto [raw, fields] = bytes_.split(message, 9);
    TensorFields tensor = read_tensor_fields(fields);
    if (!raw.empty()) tensor.unread_raw = raw.back();
    if (auto constant = to_constant(tensor)) source_.constants.emplace_back(tensor.name, std::move(*constant));
  }

  void read_graph(Message graph) {
    while (graph.next()) {
      if (graph.tag() == 1) read_node(graph.message(), source_, 0);
      if (graph.tag() == 5) graph.bytes();  // It has the wrong encoding, or it would have been left.
      if (graph.tag() == 11) read_port(graph.message(), add_entry(source_.inputs, kMaxNodePorts, "inputs"), true);
      if (graph.tag() == 12) read_port(graph.message(), add_entry(source_.outputs, kMaxNodePorts, "outputs"), false);
      if (graph.tag() == 15) leave_out("a sparse initializer");
    }
  }

  Subgraph read_branch(Message graph, int depth) {
    require_supported(depth <= kMaxBranchDepth, "its If nodes are nested more than {} deep, the limit",
                      kMaxBranchDepth);
    Source branch;
    while (graph.next()) {
      require(graph.tag() != 11, "a branch of an If has an input");
      if (graph.tag() == 1) read_node(graph.message(), branch, depth);
      if (graph.tag() == 5) {
        const TensorFields tensor = read_tensor_fields(graph.bytes());
        if (auto constant = to_constant(tensor)) branch.constants.emplace_back(tensor.name, std::move(*constant));
      }
      if (graph.tag() == 12) read_port(graph.message(), add_entry(branch.outputs, kMaxNodePorts, "outputs"), false);
      if (graph.tag() == 15) leave_out("a sparse initializer");
    }
    return std::make_shared<const Source>(std::move(branch));
  }

  void read_branches(Message message, SourceNode& node, int depth) {
    require(node.inputs.size() == 1, "an If has {} inputs, not 1", node.inputs.size());
    std::set<std::string> outer_names;
    while (message.next()) {
      if (message.tag() != 5) continue;
      std::string name;
      Subgraph branch;
      for (Message attribute = message.message(); attribute.next();) {
        if (attribute.tag() == 1) name = attribute.text();
        if (attribute.tag() == 6) branch = read_branch(attribute.message(), depth + 1);
      }
      if (branch == nullptr) continue;
      add_outer_names(*branch, outer_names);
      node.attributes[name] = branch;
    }
    node.inputs.insert(node.inputs.end(), outer_names.begin(), outer_names.end());
  }

  void read_node(const Message& fields, Source& graph, int depth) {
    require_supported(++nodes_ <= kMaxNodes, "it has more than {} nodes, the limit", kMaxNodes);
    SourceNode& node = graph.nodes.emplace_back();
    for (Message message = fields; message.next();) {
      if (message.tag() == 1) add_entry(node.inputs, kMaxNodePorts, "inputs to one node") = message.text();
      if (message.tag() == 2) add_entry(node.outputs, kMaxNodePorts, "outputs of one node") = message.text();
      if (message.tag() == 3) node.name = message.text();
      if (message.tag() == 4) node.type = message.text();
      if (message.tag() == 5) read_attribute(message.message(), node);
      if (message.tag() == 7) node.domain = message.text();
    }
    if (node.type == "If" && (node.domain.empty() || node.domain == "ai.onnx")) read_branches(fields, node, depth);
  }

  void read_attribute(Message message, SourceNode& node) {
    std::string name;
    // Indexed by AttributeProto's type. A writer may leave out a field that is zero or empty.
    SourceAttribute values[] = {{}, 0.0, int64_t{0}, std::string(), {}, {}, std::vector<double>(), Integers()};
    enum { kFloat = 1, kInt, kString, kTensor, kFloats = 6, kInts };
    int64_t declared = 0, found = 0;
    while (message.next()) {
      const uint32_t tag = message.tag();
      if (tag >= 2 && tag <= 8) found = tag - 1;
      if (tag == 1) {
        name = message.text();
      } else if (tag == 2) {
        values[kFloat] = double{message.real()};
      } else if (tag == 3) {
        values[kInt] = message.integer();
      } else if (tag == 4) {
        values[kString] = std::string(message.bytes());
      } else if (tag == 5) {
        if (auto constant = to_constant(read_tensor_fields(message.bytes()))) values[kTensor] = std::move(*constant);
      } else if (tag == 7) {
        message.append_floats(std::get<std::vector<double>>(values[kFloats]));
      } else if (tag == 8) {
        message.append(std::get<Integers>(values[kInts]));
      } else if (tag == 20) {
        declared = message.integer();
      }
    }
    const int64_t type = declared != 0 ? declared : found;
    node.attributes[name] = std::move(values[type >= 0 && type <= kInts ? type : 0]);
  }

  // The last field of a message with this tag.
  static std::optional<Message> find(Message message, uint32_t tag) {
    std::optional<Message> found;
    while (message.next()) {
      if (message.tag() == tag) found = message.message();
    }
    return found;
  }

  static SourceSize read_size(Message message) {
    SourceSize size = std::string();
    while (message.next()) {
      if (message.tag() == 1) size = message.integer();
      if (message.tag() == 2) size = message.text();
    }
    // Some exporters write these for "any".
    return size == SourceSize(int64_t{-1}) || size == SourceSize("?") ? std::string() : size;
  }

  void read_port(Message message, SourcePort& port, bool is_input) {
    const std::optional<Message> type = find(message, 2);
    while (message.next()) {
      if (message.tag() == 1) port.name = message.text();
    }
    const std::string label = fmt::format("{} '{}'", is_input ? "input" : "output", port.name);
    const std::optional<Message> tensor = type ? find(*type, 1) : std::nullopt;
    if (!tensor) return is_input ? leave_out(label + ", which is not a tensor") : void();
    for (Message fields = *tensor; fields.next();) {
      if (fields.tag() != 1) continue;
      if (const int64_t code = fields.integer(); code != 0 || is_input) port.dtype = supported_dtype(code, label);
    }
    if (!is_input) return;
    std::optional<Message> shape = find(*tensor, 2);
    if (!shape) return leave_out(label + ", whose rank is not given");
    while (shape->next()) add_entry(port.shape, SERRATE_MAX_RANK, "axes in one input") = read_size(shape->message());
  }

  std::optional<Constant> to_constant(const TensorFields& tensor) {
    const std::string label = fmt::format("tensor '{}'", tensor.name);
    const DType dtype = supported_dtype(tensor.type, label);
    if (dtype == DType::kNone) return std::nullopt;
    try {
      require_supported(tensor.shape.size() <= SERRATE_MAX_RANK, "it has rank {}; the limit is {}", tensor.shape.size(),
                        SERRATE_MAX_RANK);
      if (tensor.is_external) return external_constant(tensor, dtype);
      if (!tensor.raw && !tensor.unread_raw) return listed_constant(tensor, dtype);
      Constant constant =
          stored_constant(tensor.raw ? tensor.raw->size() : tensor.unread_raw->size, dtype, tensor.shape);
      if (tensor.raw) {
        std::ranges::copy(*tensor.raw, static_cast<char*>(constant.mutable_data()));
      } else {
        bytes_.copy(*tensor.unread_raw, constant.mutable_data());
      }
      return constant;
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", label, error.what());
    }
  }

  Constant external_constant(const TensorFields& tensor, DType dtype) {
    const auto location = tensor.external.find("location");
    const InputFile& file = external_.open(location == tensor.external.end() ? "" : location->second);
    const size_t offset = external_number(tensor, "offset", 0);
    const size_t length = external_number(tensor, "length", count_elements(tensor.shape) * size_of(dtype));
    require(offset <= file.size() && length <= file.size() - offset,
            "it is {} bytes at offset {} of '{}', which has only {}: that file is truncated", length, offset,
            location->second, file.size());
    size_t& taken = taken_[file.path()];
    taken += length;
    require_supported(taken <= kMaxExternalRepeats * file.size(),
                      "the weights in '{}' overlap, and add up to more than {} times its size, the limit",
                      location->second, kMaxExternalRepeats);
    Constant constant = stored_constant(length, dtype, tensor.shape);
    const auto [first, is_new] = read_.try_emplace({file.path(), offset, length}, constant);
    if (is_new) file.read(offset, length, constant.mutable_data());
    return {dtype, tensor.shape, first->second.share()};
  }

  DType supported_dtype(int64_t code, const std::string& label) {
    try {
      return to_dtype(code);
    } catch (const Error& error) {
      if (error.code() != SERRATE_ERROR_UNSUPPORTED) fail(error.code(), "{}: {}", label, error.what());
      leave_out(fmt::format("{}: {}", label, error.what()));
      return DType::kNone;
    }
  }

  void leave_out(const std::string& what) { add_entry(source_.unsupported, kMaxNodes, "unsupported parts") = what; }

  ModelBytes& bytes_;
  ExternalFiles& external_;
  std::map<std::string, size_t> taken_;  // How many bytes the weights take from each external file.
  std::map<std::tuple<std::string, size_t, size_t>, Constant>
      read_;  // By file, offset and length: tied weights are one.
  Source source_;
  size_t nodes_ = 0;  // With those in branches.
};

Source read(ModelBytes bytes, ExternalFiles& external, const std::string& origin) {
  int32_t code = SERRATE_ERROR_FILE;
  std::string cause;
  try {
    Source source = Reader(bytes, external).read_model();
    source.origin = origin;
    return source;
  } catch (const protozero::end_of_buffer_exception&) {
    cause = fmt::format("it is truncated, or not ONNX: a field runs past the end of its {} bytes", bytes.size());
  } catch (const protozero::exception&) {
    cause = "it is damaged, or not ONNX: it is not valid protobuf";
  } catch (const Error& error) {
    if (error.code() != SERRATE_ERROR_INVALID_ARGUMENT) code = error.code();
    cause = error.what();
  }
  if (const char* format = bytes.foreign_format()) {
    fail(SERRATE_ERROR_FILE, "{} is not an ONNX model: it is {}", origin, format);
  }
  fail(code, "{}: {}", origin, cause);
}

}  // namespace

Source read_file(const std::string& path) {
  const InputFile file(path);
  ExternalFiles external(path);
  const auto require_unchanged = [&] {
    file.require_unchanged();
    external.require_unchanged(file);
  };
  Source source;
  try {
    source = read(ModelBytes(file), external, path);
  } catch (const Error&) {
    require_unchanged();  // That would be the cause.
    throw;
  }
  require_unchanged();
  return source;
}

Source read_bytes(std::string_view bytes) {
  ExternalFiles none("");
  return read(ModelBytes(bytes), none, "the model");
}

DType to_dtype(int64_t onnx_type) {
  struct Row {
    const char* name;
    DType dtype = DType::kNone;
  };
  // clang-format off
  constexpr Row kTypes[] = {
      {"undefined"}, {"", DType::kFloat32}, {"", DType::kUInt8}, {"", DType::kInt8}, {"uint16"}, {"int16"},
      {"", DType::kInt32}, {"", DType::kInt64}, {"string"}, {"", DType::kBool}, {"", DType::kFloat16},
      {"", DType::kFloat64}, {"uint32"}, {"uint64"}, {"complex64"}, {"complex128"}, {"", DType::kBFloat16},
      {"float8e4m3fn"}, {"float8e4m3fnuz"}, {"float8e5m2"}, {"float8e5m2fnuz"}, {"uint4"}, {"int4"}, {"float4e2m1"}};
  // clang-format on
  require(onnx_type > 0, "its element type is not set");
  require_supported(onnx_type < std::ssize(kTypes), "element type {} is not supported", onnx_type);
  const Row& row = kTypes[onnx_type];
  require_supported(row.dtype != DType::kNone, "the type {} is not supported", row.name);
  return row.dtype;
}

}  // namespace serrate::graph::onnx
