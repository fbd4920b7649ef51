"""serrate as an attention implementation of Hugging Face transformers.

transformers asks an implementation for two functions: one builds a forward pass's masks (masks.py), and one attends
(attend.py). Neither learns which model it serves or what the caller passed, so the models' public methods are wrapped
too (models.py). They read what a model's code can be trusted with (traits.py) and how a batch is packed (packing.py).
"""

from ..._errors import UnsupportedError
from .attend import attend
from .masks import build_mask
from .models import NAMES, watch_models

_OLDEST, _NEWEST = (5, 17), (5, 27)


def register_with_transformers(name: str = "serrate") -> str:
    """Makes `attn_implementation="serrate"` valid in transformers, and returns that name.

    Packed sequences are told apart by `cu_seq_lens_q` and `cu_seq_lens_k`, or by `position_ids` that start again.
    `DataCollatorWithFlattening` gives both. A model or a batch that would get a wrong answer raises `UnsupportedError`.
    """
    import transformers

    if not _OLDEST <= tuple(map(int, transformers.__version__.split(".")[:2])) <= _NEWEST:
        oldest, newest = (f"{major}.{minor}" for major, minor in (_OLDEST, _NEWEST))
        raise UnsupportedError(
            f"transformers is {transformers.__version__}, and serrate knows the masks of {oldest} to {newest}; "
            f"run pip install 'transformers>={oldest},<={newest}.99'"
        )
    if not NAMES:
        watch_models(transformers.PreTrainedModel)
    NAMES.add(name)
    transformers.AttentionInterface.register(name, attend)
    transformers.AttentionMaskInterface.register(name, build_mask)
    return name
