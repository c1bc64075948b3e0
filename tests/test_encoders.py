"""Our encoders against the libraries' own forward passes."""

import json
import os
from functools import partial
from types import SimpleNamespace

import huggingface_hub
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
from fsscli.models.encoders import attention, clip, dino, kernels, linear, resnet
from fsscli.models.encoders.base import IMAGENET, normalise
from fsscli.store.backbones import base
from fsscli.store.backbones.clip import CLIP_REPOSITORIES, Clip
from fsscli.store.backbones.dino import OWN_BLOCKS, Dino, _patch_and_depth
from fsscli.store.backbones.resnet import ResNet
from fsscli.store.codec import pack, unpack
from fsscli.store.files import digest_of
from fsscli.store.recent import RecentFeatures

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


def clip_encoder(network, settings, dtype=torch.float32):
    return clip.ClipImageEncoder(clip.prepare(network, CPU, dtype), settings)


def dino_encoder(network, settings, dtype=torch.float32):
    return dino.DinoEncoder(dino.prepare(network, CPU, dtype), settings)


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
    encoder = clip_encoder(network, ClipSettings(**TINY, readout="tokens"))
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

    encoder = clip_encoder(network, ClipSettings(**TINY, readout=readout))
    found = encoder(images)
    assert_close(found["dense"].flatten(1, 2), dense)
    assert_close(found["mid"].flatten(1, 2) @ clip.mixing_rotation(32).T, F.layer_norm(before[:, 1:], (32,)))
    assert_close(found["attention"], clip.sinkhorn((maps[1] + maps[2]) / 2, 3))


@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.int8, marks=needs_int8)])
@pytest.mark.parametrize("quick_gelu", [True, False])
def test_low_precision_stays_close_and_batches_match_single_images(dtype, quick_gelu):
    network, settings, images = tiny_network(quick_gelu), ClipSettings(**TINY | {"size": 48}), noise(48)
    exact, rough = (clip_encoder(network, settings, kind) for kind in (torch.float32, dtype))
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
    layer = linear.prepare(weight, torch.zeros(rows), torch.int8, eps=1e-5)
    assert layer["codes"].abs().max() > 120
    inputs = 255 * (torch.rand(tokens, width, generator=generator) < 0.9).byte()
    expected = inputs.double() @ layer["codes"].double().T * layer["steps"]
    assert_close(kernels.Matrix(layer["codes"], layer["steps"]).times(inputs), expected.float(), rtol=1e-5, atol=1e-3)


@needs_int8
def test_a_huge_channel_does_not_drown_the_others_in_8_bits():
    torch.manual_seed(0)
    weight, bias, x = torch.randn(64, 256), torch.randn(64), torch.randn(2, 50, 256)
    x[..., 7] = 60 * torch.randn(2, 50).sign()
    weight[:, 7] = 0
    exact, rough = F.linear(x, weight, bias), linear.layer(linear.prepare(weight, bias, torch.int8, spread=True))(x)
    assert (rough - exact).norm() < 0.06 * exact.norm()  # 0.07 without the mixing


def literal_attention(q, k, v):
    shares = (q.double() @ k.double().mT).softmax(-1)
    return (shares @ v.double()).transpose(1, 2).flatten(2).float(), shares.sum(1).float()


@given(st.integers(0, 1000), st.integers(2, 40), st.sampled_from([0, 0.3, 1, 2, 3, 30]), st.sampled_from([0, 50]))
def test_the_cheap_exponential_moves_no_weight_by_more_than_6_percent(seed, tokens, scale, shared):
    """Also where the keys share a large part, and where the logits are beyond its range."""
    torch.manual_seed(seed)
    q, k, v = torch.randn(3, 2, 3, tokens, 8)
    q, k, total = q * scale, k * scale + shared, torch.zeros(2, tokens, tokens)
    mixed, shares = literal_attention(q, k, v)
    assert_close(attention.attend_and_record(q, k, v, total, rough=True), mixed, atol=0.04 * v.abs().max(), rtol=0)
    assert_close(total, shares, rtol=0.062, atol=1e-6)


@pytest.mark.parametrize("loops", [True, False])
def test_logits_of_bfloat16_are_not_rounded(monkeypatch, loops):
    monkeypatch.setattr(type(hardware(CPU)), "prefers_loops", loops)
    torch.manual_seed(0)
    q, k, v = (torch.randn(3, 2, 3, 20, 8) + 3).bfloat16()  # logits near 72, where bfloat16 has steps of a half
    total, (mixed, shares) = torch.zeros(2, 20, 20), literal_attention(q, k, v)
    assert_close(attention.attend_and_record(q, k, v, total).float(), mixed, atol=0.05, rtol=0)
    assert_close(total, shares, atol=1e-4, rtol=0 if loops else 0.01)  # without loops, in float16


@needs_int8
def test_float_is_used_where_torch_lacks_an_8_bit_operator(monkeypatch):
    assert kernels.available()
    monkeypatch.setattr(kernels, "available", kernels.available.__wrapped__)
    monkeypatch.setattr(torch.ops, "onednn", object())
    backbone = Clip(ClipSettings(**TINY))
    assert backbone.dtype(CPU) == hardware(CPU).native_float
    assert backbone.image_encoder(CPU)(noise(32))["dense"].isfinite().all()
    with pytest.raises(FssError, match="lacks the 8-bit operators"):
        Clip(ClipSettings(**TINY, precision="int8")).image_encoder(CPU)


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


@needs_int8
@pytest.mark.parametrize("kind", [Clip, Dino])
def test_prepared_weights_are_kept_and_follow_their_file(tmp_path, monkeypatch, kind):
    network = tiny_network() if kind is Clip else tiny_dino({})
    file, named = tmp_path / "w.safetensors", {"weights": "w.safetensors", "size": 32}
    settings = ClipSettings(**TINY | named) if kind is Clip else DinoSettings(model="test_vit", blocks=(2,), **named)
    reads = []
    for name, read in (("load_file", base.load_file), ("file_digest", base.file_digest)):
        monkeypatch.setattr(base, name, lambda path, read=read: reads.append(path) or read(path))

    def start():
        """The features and the reads of the file, as in a new process."""
        base._digest_once.cache_clear()
        reads.clear()
        features = kind(settings, RecentFeatures(tmp_path / "cache")).image_encoder(CPU)(noise(32))
        return [values.tolist() for values in features.values()], len(reads)

    save_file(network.state_dict(), file)
    first, count = start()
    assert count == 2
    assert start() == (first, 0)
    (kept,) = (tmp_path / "cache").rglob("weights-*")
    kept.write_bytes(kept.read_bytes()[:-9] + bytes(range(9)))
    assert start() == (first, 1)
    assert start() == (first, 0)
    status = file.stat()
    save_file({name: 2 * values for name, values in network.state_dict().items()}, file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert start()[0] != first


@needs_int8
def test_prepared_weights_change_only_with_their_version():
    """If this fails, raise PREPARED_VERSION, or users' caches would hand old weights to new code."""
    prepared = [clip.prepare(tiny_network(), CPU, torch.int8), dino.prepare(tiny_dino({}), CPU, torch.int8)]
    layout = digest_of([{name: [str(x.dtype), *x.shape] for name, x in part.items()} for part in prepared])
    sizes = [sum(float(x.double().abs().cumsum(-1).mean()) for x in part.values()) for part in prepared]
    assert (base.PREPARED_VERSION, layout, sizes) == (1, "595be54c4380", pytest.approx([12779, 36583], rel=1e-3))


def test_the_short_cuts_past_open_clip_agree_with_it():
    for model in ("ViT-B-16-quickgelu", "ViT-B-32", "ViT-L-14-336"):
        assert Clip(ClipSettings(model=model, size=448)).config == open_clip.get_model_config(model)
    for (model, tag), repository in CLIP_REPOSITORIES.items():
        assert Clip(ClipSettings(model=model, weights=tag)).hub_repository() == repository


def test_a_download_names_its_size_and_place_first(monkeypatch, tmp_path):
    events = []

    def fetch(repository, file, dry_run=False):
        assert huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31  # what a socket's poll takes
        if dry_run:
            return SimpleNamespace(file_size=88_200_000)
        events.append(repository)
        return tmp_path / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    assert Dino(DinoSettings(), reporter=SimpleNamespace(note=events.append)).file == tmp_path / "model.safetensors"
    assert events[0].endswith(f"88 MB into {tmp_path}")
    assert events[1:] == ["timm/vit_base_patch14_reg4_dinov2.lvd142m"]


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
    found = dino_encoder(network, DinoSettings(size=96, blocks=(2, 6)))(images)
    for name, tokens in zip(("block2", "block6"), expected, strict=True):
        assert_close(found[name], F.normalize(tokens.permute(0, 2, 3, 1), dim=-1), atol=1e-4, rtol=0)
    assert found["colour"].shape == (2, 6, 6, 48)


@needs_int8
@pytest.mark.parametrize("options", DINO_OPTIONS)
def test_dino_in_8_bits_stays_close_to_float(options):
    network, settings = tiny_dino(options), DinoSettings(size=96, blocks=(2, 6))
    exact, rough = (dino_encoder(network, settings, kind)(noise(96)) for kind in (torch.float32, torch.int8))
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
    reference = open_clip.create_model("ViT-B-16-quickgelu", pretrained=str(Clip(ClipSettings()).file)).eval()
    assert_close(ours["dense"].flatten(1, 2), library_tokens(reference, native), atol=1e-4, rtol=0)

    exact = Clip(ClipSettings(precision="float32")).image_encoder(CPU)(large)
    packed = pack(Clip(ClipSettings()).image_encoder(CPU)(large))
    assert least_cosine(exact, unpack(packed)) > 0.99
    assert sum(codes.nbytes for codes in packed.values()) < 1.7e6


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("vit_small_patch16_dinov3", {"embed_dim": 48, "depth": 3}),
        ("vit_base_patch16_siglip_224", {"embed_dim": 48, "depth": 3}),
        ("vit_giant_patch14_dinov2", {"embed_dim": 48, "depth": 3}),
        ("deit_tiny_distilled_patch16_224", {"embed_dim": 48, "depth": 3}),
    ],
)
def test_another_timm_transformer_gives_timms_own_tokens_from_a_file(tmp_path, monkeypatch, model, sizes):
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, **sizes))
    torch.manual_seed(1)
    network, images = timm.create_model(model, dynamic_img_size=True).eval(), noise(112)
    for weight in network.parameters():
        weight.data += torch.randn_like(weight) / 20
    save_file(network.state_dict(), tmp_path / "own.safetensors")
    settings = DinoSettings(
        model=model, weights=str(tmp_path / "own.safetensors"), size=112, blocks=(1, 3), precision="float32"
    )
    found = Dino(settings).image_encoder(CPU)(images)
    mean, deviation = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    tokens = network.forward_features(((images / 255 - mean) / deviation).permute(0, 3, 1, 2))
    expected = F.normalize(tokens[:, network.num_prefix_tokens :], dim=-1)
    torch.testing.assert_close(found["block3"].flatten(1, 2), expected, atol=1e-4, rtol=1e-3)
    assert found["block1"].shape[:3] == found["colour"].shape[:3] == found["block3"].shape[:3]


def test_a_file_does_not_say_which_of_several_normalisations_it_needs(tmp_path):
    named = {"weights": str(tmp_path / "own.safetensors"), "size": 224}
    with pytest.raises(FssError, match=r"one of: .*vit_small_patch16_224\.dino"):
        Dino(DinoSettings(model="vit_small_patch16_224", **named))
    assert not Dino(DinoSettings(model="vit_small_patch16_224.dino", **named)).has_int8


def test_the_patch_sizes_and_depths_of_our_own_blocks_are_timms():
    assert {model: _patch_and_depth(model) for model in OWN_BLOCKS} == OWN_BLOCKS
