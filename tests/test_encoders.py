"""Our encoders against the libraries' own forward passes."""

import json

import open_clip
import pytest
import timm
import torch
import torch.nn.functional as F
from conftest import TINY_CLIP
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.testing import assert_close

from fsscli.config.settings import ClipSettings, DinoSettings, ResNetSettings
from fsscli.data.views import Transform
from fsscli.devices import hardware
from fsscli.errors import FssError
from fsscli.formats.images import read_image
from fsscli.models.encoders import clip, resnet
from fsscli.models.encoders.base import IMAGENET, normalise
from fsscli.models.encoders.dino import DinoEncoder
from fsscli.models.encoders.linear import FloatLinear, Int8Linear
from fsscli.store.codec import pack, unpack
from fsscli.store.weights import Clip, Dino, ResNet

CPU = torch.device("cpu")
TINY = {"model": str(TINY_CLIP), "weights": "random", "size": 32, "attention_blocks": 2, "mid_block": 2}
DINO_OPTIONS = [{}, {"reg_tokens": 4, "no_embed_class": True, "init_values": 0.3}]
needs_int8 = pytest.mark.skipif(not hardware(CPU).has_int8, reason="int8 needs an x86 processor")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def noise(size, count=2):
    return torch.randint(256, (count, size, size, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def tiny_network(quick_gelu=True):
    torch.manual_seed(0)
    network = open_clip.CLIP(**json.loads(TINY_CLIP.read_text()) | {"quick_gelu": quick_gelu}).eval()
    for parameter in network.parameters():  # or every bias would be 0 and every LayerNorm weight 1
        parameter += 0.1 * torch.randn_like(parameter)
    return network


def library_tokens(network, images):
    network.visual.output_tokens = True
    return F.normalize(network.visual(normalise(images, clip.MEAN, clip.STD))[1] @ network.visual.proj, dim=-1)


def least_cosine(a, b):
    return min(F.cosine_similarity(a[name], b[name], dim=-1).mean() for name in a)


def tiny_dino(options):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", **options).eval()
    for parameter in network.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return network


@pytest.mark.parametrize("quick_gelu", [True, False])
def test_tokens_match_open_clip_at_native_size(quick_gelu):
    network = tiny_network(quick_gelu)
    encoder = clip.ClipImageEncoder(network, ClipSettings(**TINY, readout="tokens"), CPU, torch.float32)
    assert_close(encoder(noise(32))["dense"].flatten(1, 2), library_tokens(network, noise(32)))


@pytest.mark.parametrize("readout", ["query-query", "values"])
def test_readouts_mid_tokens_and_attention_follow_their_definitions(readout):
    network, images = tiny_network(), noise(32)
    visual, maps, heads = network.visual, [], (slice(0, 16), slice(16, 32))
    x = visual._embeds(normalise(images, clip.MEAN, clip.STD))
    for block in visual.transformer.resblocks:
        before, normed = x, block.ln_1(x)
        q, k, v = F.linear(normed, block.attn.in_proj_weight, block.attn.in_proj_bias).chunk(3, -1)
        maps.append(sum((q[..., h] @ k[..., h].mT / 4).softmax(-1) for h in heads)[:, 1:, 1:])
        x = block(x)
    if readout == "query-query":
        v = torch.cat([(q[..., h] @ q[..., h].mT / 4).softmax(-1) @ v[..., h] for h in heads], -1)
    dense = F.normalize(visual.ln_post(block.attn.out_proj(v))[:, 1:] @ visual.proj, dim=-1)

    encoder = clip.ClipImageEncoder(network, ClipSettings(**TINY, readout=readout), CPU, torch.float32)
    found = encoder(images)
    assert_close(found["dense"].flatten(1, 2), dense)
    assert_close(found["mid"].flatten(1, 2) @ encoder.rotation.T, F.layer_norm(before[:, 1:], (32,)))
    assert_close(found["attention"], clip.sinkhorn((maps[1] + maps[2]) / 2, 3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.int8, marks=needs_int8)])
@pytest.mark.parametrize("quick_gelu", [True, False])
def test_low_precision_stays_close_and_batches_match_single_images(dtype, quick_gelu):
    network, settings, images = tiny_network(quick_gelu), ClipSettings(**TINY | {"size": 48}), noise(48)
    exact, rough = (clip.ClipImageEncoder(network, settings, CPU, kind) for kind in (torch.float32, dtype))
    assert least_cosine(exact(images), rough(images)) > 0.995
    assert least_cosine(rough(images[1:]), {name: values[1:] for name, values in rough(images).items()}) > 0.9999


@needs_int8
def test_an_images_place_in_its_batch_changes_no_bit_of_its_features():
    encoder, images = Clip(ClipSettings(**TINY | {"size": 64})).image_encoder(CPU), noise(64)
    second, first = encoder(images), encoder(images.flip(0))
    assert [name for name in first if not torch.equal(first[name][0], second[name][1])] == []


@needs_int8
@pytest.mark.parametrize("shape", [(1, 33, 8), (5, 64, 192), (197, 768, 2304), (901, 3072, 768)])
def test_8_bit_products_are_exact_for_the_largest_inputs(shape):
    tokens, width, rows = shape
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(rows, width, generator=generator)
    weight[::2] = weight[::2].sign()
    weight[1::4, 1::4] = weight[1::4, 2::4] = 9  # neighbours that the kernel must not pair
    layer = Int8Linear(weight, torch.zeros(rows), eps=1e-5)
    codes = (weight / layer.scale[:, None]).round()
    assert codes.abs().max() > 120
    inputs = 255.0 * (torch.rand(tokens, width, generator=generator) < 0.9)
    expected = inputs.double() @ codes.double().T * layer.scale
    assert_close(layer.product(inputs, 1.0, None), expected.float(), rtol=1e-5, atol=1e-3)


@needs_int8
def test_a_huge_channel_does_not_drown_the_others_in_8_bits():
    torch.manual_seed(0)
    weight, bias, x = torch.randn(64, 256), torch.randn(64), torch.randn(2, 50, 256)
    x[..., 7] = 60 * torch.randn(2, 50).sign()
    weight[:, 7] = 0
    exact = FloatLinear(weight, bias)(x)
    assert (Int8Linear(weight, bias)(x) - exact).norm() < 0.06 * exact.norm()  # 0.07 without the mixing


def test_text_matches_open_clip():
    network, texts = tiny_network(), ["a dog", "A train has a long body, with many cars!", "größer &amp; 猫"]
    expected = network.encode_text(open_clip.tokenize(texts), normalize=True)
    assert_close(clip.encode_text(network, Clip(ClipSettings(**TINY)).tokenise(texts)), expected)


def test_weights_load_from_a_file_and_are_named_by_content(tmp_path):
    for name in ("a", "b"):
        save_file(tiny_network().state_dict(), tmp_path / f"{name}.safetensors")
    a, b = (
        Clip(ClipSettings(**TINY | {"weights": f"{name}.safetensors", "readout": "tokens", "precision": "float32"}))
        for name in "ab"
    )
    assert a.identity == b.identity != Clip(ClipSettings(**TINY)).identity
    assert_close(a.image_encoder(CPU)(noise(32))["dense"].flatten(1, 2), library_tokens(tiny_network(), noise(32)))


def test_a_pickle_is_not_loaded(tmp_path):
    torch.save(tiny_network().state_dict(), tmp_path / "clip.pt")
    with pytest.raises(FssError, match="not a safetensors file"):
        Clip(ClipSettings(**TINY | {"weights": "clip.pt"})).network()


def test_openai_weights_need_quickgelu():
    with pytest.raises(FssError, match="ViT-B-16-quickgelu"):
        Clip(ClipSettings(model="ViT-B-16")).hub_repository()


@pytest.mark.parametrize("options", DINO_OPTIONS)
def test_dino_matches_timm_at_another_size(options):
    network, images = tiny_dino(options), noise(96)
    expected = network.forward_intermediates(normalise(images, *IMAGENET), [1, 5], norm=True, intermediates_only=True)
    found = DinoEncoder(network, DinoSettings(size=96, blocks=(2, 6)), torch.device("cpu"), torch.float32)(images)
    for name, tokens in zip(("block2", "block6"), expected, strict=True):
        assert_close(found[name], F.normalize(tokens.permute(0, 2, 3, 1), dim=-1), atol=1e-4, rtol=0)
    assert found["colour"].shape == (2, 6, 6, 48)


@needs_int8
@pytest.mark.parametrize("options", DINO_OPTIONS)
def test_dino_in_8_bits_stays_close_to_float(options):
    network, settings = tiny_dino(options), DinoSettings(size=96, blocks=(2, 6))
    exact, rough = (DinoEncoder(network, settings, CPU, kind)(noise(96)) for kind in (torch.float32, torch.int8))
    assert not torch.equal(exact["block6"], rough["block6"])
    assert least_cosine(exact, rough) > 0.999


@needs_int8
def test_real_dino_in_8_bits_stays_close_to_float(real_data):
    """Trained weights have outlier channels, which random ones lack."""
    photo = read_image(min((real_data / "VOCdevkit/VOC2012/JPEGImages").iterdir()))
    pixels = torch.from_numpy(Transform().pixels(photo, 420))[None]
    assert Dino(DinoSettings()).dtype(CPU) == torch.int8
    exact, rough = (Dino(DinoSettings(precision=kind)).image_encoder(CPU)(pixels) for kind in ("float32", "auto"))
    for name in ("block7", "block12"):
        cosines = F.cosine_similarity(exact[name], rough[name], dim=-1)
        assert cosines.mean() > 0.996
        assert cosines.quantile(0.01) > 0.98


def test_resnet_matches_timm():
    network = timm.create_model("test_resnet", output_stride=8, zero_init_last=False)
    network(torch.randn(4, 3, 33, 33))  # gives the BatchNorm layers statistics
    images = normalise(noise(33), *IMAGENET)
    expected = network.eval().forward_intermediates(images, indices=[2, 3, 4], intermediates_only=True)
    found = resnet.ResNetEncoder(network, ResNetSettings(size=33), CPU, torch.float32)(noise(33))
    assert isinstance(network.layer3[0].bn1, torch.nn.Identity)
    assert_close([values.permute(0, 3, 1, 2) for values in found.values()], expected)


@pytest.mark.parametrize(("model", "stride", "block"), [("resnet50", 16, "first"), ("resnet101", 8, "last")])
def test_both_resnets_give_three_levels_on_one_grid(model, stride, block):
    assert ResNet(ResNetSettings(model=model)).hub_repository() == f"timm/{model}.tv_in1k"
    settings = ResNetSettings(model=model, weights="random", size=7 * stride + 1, stride=stride, high_block=block)
    found = ResNet(settings).image_encoder(CPU)(noise(settings.size, 1))
    assert [tuple(values.shape) for values in found.values()] == [(1, 8, 8, width) for width in (512, 1024, 2048)]


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(1e-3, 1e3))
def test_packing_errs_by_at_most_half_a_step(seed, size, scale):
    torch.manual_seed(seed)
    half = torch.rand(2, size, size) ** 6 * scale
    features = {"tokens": torch.randn(2, size, 3, 5) * scale, "attention": half + half.mT}
    packed = pack(features)
    restored = unpack(packed)
    assert packed["attention"].shape == (2, size * (size + 1) // 2)
    assert ((restored["tokens"] - features["tokens"]).abs() <= 0.501 * packed["tokens.scale"]).all()
    error = (restored["attention"].sqrt() - features["attention"].sqrt()).abs()
    assert (error <= 0.501 * packed["attention.scale"][..., None]).all()


def test_real_clip_matches_open_clip_and_survives_the_fast_path(real_data):
    photo = read_image(min((real_data / "VOCdevkit/VOC2012/JPEGImages").iterdir()))
    native, large = (torch.from_numpy(Transform().pixels(photo, size))[None] for size in (224, 480))
    ours = Clip(ClipSettings(size=224, readout="tokens", precision="float32")).image_encoder(CPU)(native)
    reference = open_clip.create_model("ViT-B-16-quickgelu", pretrained="openai").eval()
    assert_close(ours["dense"].flatten(1, 2), library_tokens(reference, native), atol=1e-4, rtol=0)

    exact = Clip(ClipSettings(precision="float32")).image_encoder(CPU)(large)
    packed = pack(Clip(ClipSettings()).image_encoder(CPU)(large))
    assert least_cosine(exact, unpack(packed)) > 0.99
    assert sum(codes.nbytes for codes in packed.values()) < 1.7e6
