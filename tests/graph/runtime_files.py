"""Small files with random weights in ONNX Runtime's operators, and their comparison with it."""

import numpy as np
import onnx
import pytest
import serrate

WIDTH, HEADS, VOCABULARY = 32, 2, 50
RIGHT = np.int64([[1, 1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0]])
MASKS = [RIGHT, np.ascontiguousarray(RIGHT[:, ::-1]), np.int64([[1, 0, 1, 1, 0], [0, 1, 1, 1, 0]])]


class File:
    """Values are names. An operator that starts with a dot is in the domain com.microsoft."""

    def __init__(self, opset=21):
        self.model = onnx.helper.make_model(
            onnx.helper.make_graph([], "file", [], []),
            opset_imports=[onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        self.graph, self.random, self.inputs = self.model.graph, np.random.default_rng(0), {}

    def input(self, name, dtype, *shape):
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(onnx.helper.make_tensor_value_info(name, code, shape))
        return name

    def given(self, values):
        """An input of a fixed shape, which has these values in each run."""
        name = self.input(f"input{len(self.inputs)}", values.dtype, *values.shape)
        self.inputs[name] = values
        return name

    def normal(self, *shape, scale=1.0):
        return self.random.normal(scale=scale, size=shape).astype(np.float32)

    def weight(self, *shape):
        return self.normal(*shape, scale=0.3)

    def ids(self):
        return self.input("input_ids", np.int64, "batch", "length")

    def mask(self, length="length"):
        return self.input("attention_mask", np.int64, "batch", length)

    def name_of(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(operand), name))
        return name

    def op(self, operator, *operands, outputs=(1,), **attributes):
        """`outputs` has a 1 for each output that is wanted."""
        kind = operator.lstrip(".")
        names = [f"{kind}{len(self.graph.node)}_{i}" if wanted else "" for i, wanted in enumerate(outputs)]
        domain = "com.microsoft" if operator.startswith(".") else ""
        inputs = list(map(self.name_of, operands))
        self.graph.node.append(onnx.helper.make_node(kind, inputs, names, names[0], domain=domain, **attributes))
        return names[0] if len(names) == 1 else [name for name in names if name]

    def int32(self, x):
        return self.op("Cast", x, to=onnx.TensorProto.INT32)

    def finish(self, *outputs):
        self.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, outputs))
        return self.model.SerializeToString()

    def check(self, backend, *outputs, tolerance=1e-4):
        """Both the plain and the optimised model match. Returns the latter."""
        data = self.finish(*outputs)
        wanted = session_of(data).run(None, self.inputs)
        for optimize in (False, True):
            model = serrate.Model.load(data, backend.device, optimize=optimize)
            for found, each in zip(model.run(self.inputs).values(), wanted, strict=True):
                np.testing.assert_allclose(found, each, rtol=tolerance, atol=tolerance, strict=True)
        return model


def session_of(source):
    """ONNX Runtime on the file as it stands, without its own fusions."""
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def tokens_for(mask, names, **others):
    random = np.random.default_rng(1)
    inputs = {
        "input_ids": random.integers(VOCABULARY, size=mask.shape),
        "attention_mask": mask,
        "token_type_ids": random.integers(2, size=mask.shape),
    }
    return {name: value for name, value in (inputs | others).items() if name in names}


def load_packed(source, backend, attentions, **options):
    """With every attention fused and on real tokens alone."""
    model = serrate.Model.load(source, backend.device, zero_padding=True, **options)
    assert f"Fused attentions: {attentions}. Softmaxes left: 0." in model.report()
    assert f"remove_padding: attention {attentions}," in model.report(), model.report()
    return model


def check_encoder(source, backend, attentions, masks=MASKS, others=lambda mask: {}, compared=lambda mask: mask):
    """The first output matches at real tokens with zero_padding, and everywhere without. Returns the former model."""
    session, packed = session_of(source), load_packed(source, backend, attentions)
    whole = serrate.Model.load(source, backend.device)
    for mask in masks:
        inputs = tokens_for(mask, packed.inputs, **others(mask))
        wanted, found = session.run(None, inputs)[0], next(iter(packed.run(inputs).values()))
        real = compared(mask) == 1
        np.testing.assert_allclose(found[real], wanted[real], atol=1e-3)
        assert not found[mask == 0].any()
        found, rows = next(iter(whole.run(inputs).values())), real if compared(mask) is not mask else slice(None)
        np.testing.assert_allclose(found[rows], wanted[rows], atol=1e-3)
    return packed
