"""Real architectures, built small and untrained, each with example inputs."""

import functools

import torch


def _vision(name, size=64, **options):
    from torchvision import models

    return models.get_model(name, **options), (torch.randn(2, 3, size, size),), {}


def _vit():
    from torchvision.models import VisionTransformer

    return VisionTransformer(32, 8, 2, 2, 16, 32), (torch.randn(2, 3, 32, 32),), {}


def _video():
    from torchvision.models.video import r3d_18

    return r3d_18(), (torch.randn(2, 3, 4, 32, 32),), {}


def _flow():
    from torchvision.models.optical_flow import raft_small

    return raft_small(), tuple(torch.randn(2, 1, 3, 128, 128)), {"num_flow_updates": 1}


def _detector(name, **options):
    from torchvision import models

    model = models.get_model(name, weights_backbone=None, num_classes=3, **options)
    target = {"boxes": torch.tensor([[4.0, 4, 40, 40]]), "labels": torch.tensor([1])}
    target["masks"] = torch.ones(1, 64, 64, dtype=torch.uint8)
    return model, (list(torch.rand(2, 3, 64, 64)), [target, target]), {}


_SMALL = {
    **dict.fromkeys(("hidden_size", "d_model", "embedding_size", "word_embed_proj_dim"), 32),
    **dict.fromkeys(("intermediate_size", "d_ff", "d_inner", "ffn_dim", "hidden_dim"), 32),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"), 32),
    **dict.fromkeys(("num_hidden_layers", "encoder_layers", "decoder_layers"), 2),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_decoder_layers"), 2),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2),
    **{"vocab_size": 99, "head_dim": 16, "d_kv": 16, "rotary_dim": 8, "pad_token_id": 1},
    **{"image_size": 32, "patch_size": 8},
}


def _transformer(name, head, inputs, **options):
    import transformers

    defaults = transformers.AutoConfig.for_model(name)
    known = {*vars(defaults), *defaults.attribute_map}
    small = {key: value for key, value in _SMALL.items() if key in known}
    config = transformers.AutoConfig.for_model(name, **small | options)
    return getattr(transformers, f"AutoModel{head}").from_config(config), (), inputs()


def _text():
    ids = torch.randint(3, 99, (2, 8))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}


def _pixels():
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


def _sound():
    return {"input_values": torch.randn(2, 8000)}


_CLASSIFIERS = """resnet18 mobilenet_v2 mobilenet_v3_small efficientnet_b0 densenet121 squeezenet1_1
    shufflenet_v2_x0_5 mnasnet0_5 regnet_y_400mf convnext_tiny swin_t swin_v2_t"""
_DECODERS = """gpt2 llama mistral mixtral qwen2 qwen3 gemma gemma2 phi gpt_neox gptj opt bloom
    falcon mamba olmo xglm ctrl"""
_ENCODERS = "bert roberta distilbert albert electra deberta-v2 mpnet modernbert roformer"
_partial = functools.partial
_TINY_IMAGES = {"min_size": 64, "max_size": 64}

ARCHITECTURES = {
    **{name: _partial(_vision, name) for name in _CLASSIFIERS.split()},
    "googlenet": _partial(_vision, "googlenet", init_weights=False),
    "lraspp": _partial(_vision, "lraspp_mobilenet_v3_large", weights_backbone=None),
    "deeplabv3": _partial(_vision, "deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "vision_transformer": _vit,
    "r3d": _video,
    "raft": _flow,
    "faster_rcnn": _partial(_detector, "fasterrcnn_mobilenet_v3_large_320_fpn", **_TINY_IMAGES),
    "retinanet": _partial(_detector, "retinanet_resnet50_fpn", **_TINY_IMAGES),
    "ssdlite": _partial(_detector, "ssdlite320_mobilenet_v3_large"),
    **{name: _partial(_transformer, name, "ForCausalLM", _text) for name in _DECODERS.split()},
    **{name: _partial(_transformer, name, "ForMaskedLM", _text) for name in _ENCODERS.split()},
    "t5": _partial(_transformer, "t5", "ForSeq2SeqLM", _text, decoder_start_token_id=0),
    **{name: _partial(_transformer, name, "ForSeq2SeqLM", _text) for name in ("bart", "pegasus")},
    **{name: _partial(_transformer, name, "", _pixels) for name in ("vit", "beit", "dinov2")},
    "wav2vec2": _partial(_transformer, "wav2vec2", "", _sound, conv_dim=(8,) * 7),
}
