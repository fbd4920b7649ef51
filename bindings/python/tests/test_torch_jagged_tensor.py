"""TorchRec's JaggedTensor, and nested tensors, as the arguments that a recommender has."""

import pytest
import serrate

pytestmark = pytest.mark.frameworks
torch = pytest.importorskip("torch")
st = pytest.importorskip("serrate.torch")


class JaggedTensor:
    """The constructor and the methods of TorchRec's, which computes lengths or offsets on demand and keeps them."""

    def __init__(self, values, weights=None, lengths=None, offsets=None):
        self._values, self._weights, self._lengths, self._offsets = values, weights, lengths, offsets

    def values(self):
        return self._values

    def weights_or_none(self):
        return self._weights

    def lengths(self):
        if self._lengths is None:
            self._lengths = self._offsets.diff()
        return self._lengths

    def offsets(self):
        if self._offsets is None:
            self._offsets = torch.nn.functional.pad(self._lengths.cumsum(0), (1, 0))
        return self._offsets


class KeyedJaggedTensor(JaggedTensor):
    def keys(self):
        return ["clicks"]


LENGTHS, OFFSETS, TARGET_OFFSETS = torch.tensor([3, 0, 4]), torch.tensor([0, 3, 3, 7]), torch.tensor([0, 1, 3, 4])


def layer(history, history_offsets, candidates, candidate_offsets):
    """Takes ragged tensors with no offsets, or plain ones with theirs."""
    rows, offsets = st.jagged_concat(history, history_offsets, candidates, candidate_offsets)
    own = None if history_offsets is None else offsets
    rows = st.jagged_add(st.layer_norm(rows), own, torch.arange(48.0).view(3, 2, 8).sin(), broadcast="per_segment")
    rows = st.hstu_attention(rows, rows, rows, own, scale=0.5, targets=TARGET_OFFSETS.diff())
    scored = st.jagged_split(rows, history_offsets, TARGET_OFFSETS, x_total=7, y_total=4)[1]
    return st.jagged_reduce(scored, candidate_offsets)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("kind", [JaggedTensor, torch.nested.nested_tensor_from_jagged])
def test_a_layer_gives_what_it_does_on_plain_rows(kind, compiles):
    torch.manual_seed(0)
    torch.compiler.reset()
    leaves = [torch.randn(rows, 2, 8, requires_grad=True) for rows in (7, 4)]
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiles else layer
    found = run(kind(leaves[0], offsets=OFFSETS), None, kind(leaves[1], offsets=TARGET_OFFSETS), None)
    wanted = layer(leaves[0], OFFSETS, leaves[1], TARGET_OFFSETS)
    torch.testing.assert_close(*([out, *torch.autograd.grad(out.sin().sum(), leaves)] for out in (found, wanted)))


def test_a_result_has_the_kind_and_the_weights_of_its_argument():
    values, weights = torch.randn(7, 2), torch.rand(7)
    x = JaggedTensor(values, weights, LENGTHS)
    weighted = st.jagged_multiply(x, None, JaggedTensor(weights, lengths=LENGTHS), broadcast="per_row")
    assert isinstance(weighted, JaggedTensor) and weighted.weights_or_none() is weights
    assert torch.equal(weighted.values(), values * weights[:, None]) and torch.equal(weighted.offsets(), OFFSETS)
    first, rest = st.jagged_split(JaggedTensor(values, lengths=LENGTHS), [0, 1, 1, 2])
    assert torch.equal(first.values(), values[[0, 3]]) and rest.lengths().tolist() == [2, 0, 3]


def test_what_cannot_be_followed_is_refused():
    values = torch.randn(7, 2)
    x = JaggedTensor(values, lengths=LENGTHS)
    for call, message in [
        (lambda: st.jagged_reduce(x, OFFSETS), "pass no others"),
        (lambda: st.jagged_reduce(KeyedJaggedTensor(values, lengths=LENGTHS)), "JaggedTensor of one key"),
        (lambda: st.jagged_reduce(values.numpy(), OFFSETS), "values is a ndarray; it must be a tensor"),
        (lambda: st.jagged_add(x, None, JaggedTensor(values, lengths=LENGTHS.flip(0))), "offsets of its own"),
        (lambda: st.jagged_concat(x, None, JaggedTensor(values, values, LENGTHS), None), "y has weights"),
        (lambda: st.jagged_concat(x, None, values, None), "y_offsets is None"),
        (lambda: st.jagged_split(x, OFFSETS, OFFSETS), "exactly one"),
        (lambda: st.jagged_split(x, [0]), "values has 4 offsets"),
        (lambda: st.jagged_split(values, OFFSETS), "both x_offsets and y_offsets"),
    ]:
        with pytest.raises(serrate.Error, match=message):
            call()
