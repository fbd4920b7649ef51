"""Fresh ONNX exports of small image, speech and text towers with random weights."""

import warnings

from exports import LAYERS, VOCABULARY

_ENCODER = {"hidden_size": 48, "num_attention_heads": 3, "num_hidden_layers": LAYERS, "intermediate_size": 80}
_IMAGES = {**_ENCODER, "image_size": 32, "patch_size": 8}
_TEXTS = {**_ENCODER, "vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 0}
END_ID = VOCABULARY - 1
MEL_BINS, FRAMES = 10, 60


def _tower(name):
    """The module, the inputs to trace it with, their axes that vary, and its other arguments."""
    import torch
    import transformers as t

    pixels, batch = {"pixel_values": torch.randn(2, 3, 32, 32)}, {0: "batch"}
    if name == "vit":
        return t.ViTModel(t.ViTConfig(**_IMAGES)), pixels, batch, {}
    if name == "vit_any_size":
        pixels, axes = {"pixel_values": torch.randn(2, 3, 40, 56)}, {**batch, 2: "height", 3: "width"}
        return t.ViTModel(t.ViTConfig(**_IMAGES)), pixels, axes, {"interpolate_pos_encoding": True}
    if name == "clip_vision":
        return t.CLIPVisionModelWithProjection(t.CLIPVisionConfig(**_IMAGES, projection_dim=24)), pixels, batch, {}
    if name == "clip_text":
        model = t.CLIPTextModelWithProjection(t.CLIPTextConfig(**_TEXTS, projection_dim=24, eos_token_id=END_ID))
        mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
        inputs = {"input_ids": torch.randint(2, VOCABULARY, (2, 7)), "attention_mask": mask}
        return model, inputs, {**batch, 1: "sequence"}, {}
    if name == "wav2vec2":
        features = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
        positions = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
        model = t.Wav2Vec2Model(t.Wav2Vec2Config(**_ENCODER, **features, **positions))
        return model, {"input_values": torch.randn(2, 400)}, {**batch, 1: "samples"}, {}
    sizes = {"d_model": 48, "encoder_attention_heads": 3, "encoder_layers": LAYERS, "encoder_ffn_dim": 80}
    configuration = t.WhisperConfig(**sizes, num_mel_bins=MEL_BINS, max_source_positions=FRAMES // 2)
    model = t.models.whisper.modeling_whisper.WhisperEncoder(configuration)
    return model, {"input_features": torch.randn(2, MEL_BINS, FRAMES)}, batch, {}


def export_tower(path, name, exporter):
    """Exports a tower's first output. `exporter` is torchscript or dynamo."""
    import torch

    torch.manual_seed(0)
    model, inputs, axes, arguments = _tower(name)
    # The stock initialisation has zero biases, unit scales and almost uniform attention, which would hide faults.
    for parameter in model.requires_grad_(False).parameters():
        parameter += 0.15 * torch.randn_like(parameter)

    class Whole(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *values):
            return self.model(**dict(zip(inputs, values, strict=True)), **arguments)[0]

    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": ((axes,) * len(inputs),), "verbose": False}
    else:
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(Whole().eval(), tuple(inputs.values()), path, input_names=list(inputs), **options)
