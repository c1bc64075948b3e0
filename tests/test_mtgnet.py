"""MTGNet against slow, literal versions of the paper's equations and of HDMNet's decoder."""

import pytest
import torch
import torch.nn.functional as F
from conftest import random_inputs
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fsscli.config.settings import EvalSettings, MtgnetSettings, Recipe, TrainSettings
from fsscli.models.base import Output
from fsscli.models.encoders.clip import sinkhorn
from fsscli.models.mtgnet.decoder import Decoder, Parse, distillation_loss
from fsscli.models.mtgnet.model import Mtgnet
from fsscli.models.mtgnet.transformer import Matching, SelfAttention
from fsscli.models.ops import coverage, foreground

seeds = st.integers(0, 10_000)


def stretch(row):
    return (row - row.min()) / (row.max() - row.min())


def cosine(a, b):
    return a @ b / max(a.norm() * b.norm(), 1e-12)


def tsp(prior, attention, tau):
    kept = torch.stack([value if value >= tau else 0 * value for value in prior])  # Eq. 3
    return stretch(kept @ attention)  # Eq. 4


def literal_priors(text, query, attention, shots, settings, weighting):
    """One episode, with one (features, attention, mask) for each shot."""

    def refined(features, attention):
        initial = [stretch(torch.stack([cosine(t, f) for f in features])) for t in text]  # Eq. 1
        return torch.stack([tsp(row, attention, settings.tau) for row in initial])  # Eq. 5

    on_query = refined(query, attention)
    fit = sum(
        torch.stack([p @ m.float() / (p @ p + m.sum() - p @ m.float()) for p in refined(f, a)]) for f, a, m in shots
    )
    weights = (fit / len(shots) * weighting * (1 - 1 / len(shots))).softmax(0)  # equal in the paper
    maps = {"glb": on_query.max(0).values, "acc": weights @ on_query}  # Eq. 6 and 7
    if settings.taff:
        prototypes = [refined(f, a)[:, m].softmax(1) @ f[m] for f, a, m in shots]  # Eq. 8
        count = len(text) if settings.anchors == "sum" else 1
        query = query + (on_query.T * weights * count) @ (sum(prototypes) / len(shots))  # Eq. 9 and 10
    best = []
    for features, own, mask in shots:
        masked = features * mask[:, None]  # Eq. 11
        cross = torch.stack([torch.stack([cosine(s, q) for q in query]) for s in masked])  # Eq. 12
        if settings.fcwa:
            cross = (own * mask[:, None]) @ cross  # Eq. 13 and 14
        best.append(cross[mask].max(0).values)  # Eq. 15
    maps["visual-init"] = stretch(sum(best))
    maps["visual"] = tsp(maps["visual-init"], attention, settings.tau) if settings.fcwa else maps["visual-init"]
    return maps


modules = st.builds(
    MtgnetSettings,
    taff=st.booleans(),
    anchors=st.sampled_from(["sum", "mean"]),
    fcwa=st.booleans(),
    tau=st.sampled_from([0.0, 0.4, 0.73]),
)


@given(seeds, st.integers(1, 3), modules, st.sampled_from([0, 25]))
def test_priors_follow_the_equations(seed, shots, settings, weighting):
    inputs, channels = random_inputs(seed, shots, grid=4)
    found = Mtgnet(Recipe(mtgnet=settings, eval=EvalSettings(text_weighting=weighting)), channels).eval().priors(inputs)
    masks = F.avg_pool2d(inputs.support_masks.float(), 4).flatten(2) >= 0.5
    for b, text in enumerate(inputs.text):
        supports = zip(
            inputs.support["clip.dense"][b].flatten(1, 2), inputs.support["clip.attention"][b], masks[b], strict=True
        )
        query = inputs.query["clip.dense"][b].flatten(0, 1), inputs.query["clip.attention"][b]
        for name, expected in literal_priors(text[text.any(1)], *query, list(supports), settings, weighting).items():
            assert_close(found[name][b].flatten(), expected, atol=2e-4, rtol=0)


@given(seeds, st.integers(1, 5))
def test_sinkhorn_follows_equation_2(seed, rounds):
    weights = torch.rand(2, 9, 9, generator=torch.Generator().manual_seed(seed)) + 0.01
    expected = weights
    for _ in range(rounds):
        expected = expected / expected.sum(1, keepdim=True)
        expected = expected / expected.sum(2, keepdim=True)
    assert_close(sinkhorn(weights, rounds), (expected + expected.mT) / 2)
    assert_close(sinkhorn(weights, 50).sum(1), torch.ones(2, 9))


def shaken(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return module.eval()


def literal_parse(parse, x):
    x = parse.first(F.conv2d(x, parse.widen.weight[..., None, None]))
    return parse.third(F.conv2d(parse.second(parse.mix(x)), parse.narrow.weight[..., None, None]))


def test_the_multiplied_out_parse_block_has_the_same_values_and_gradients():
    parse, x = shaken(Parse(64)).double(), torch.randn(2, 64, 5, 6, dtype=torch.double)
    fast, slow = parse(x), literal_parse(parse, x)
    assert_close(fast, slow)
    assert_close(*(torch.autograd.grad(y.sin().sum(), list(parse.parameters())) for y in (fast, slow)))


def literal_matching(block, query, supports, masks):
    """``query`` [h, w, 64], ``supports`` [K, h, w, 64], ``masks`` [K, N]: every token takes part."""
    rows, context, mask = block.norm(query.flatten(0, 1)), block.norm(supports.flatten(0, 2)), masks.flatten()
    messages, maps = [], []
    for head in (slice(0, 32), slice(32, 64)):
        q, k, v = block.q(rows)[:, head], block.k(context)[:, head], block.v(context)[:, head]
        score = F.cosine_similarity(q[:, None], k[None], dim=-1) / 0.1
        messages.append((score.softmax(0) * mask) @ v / len(masks))
        maps.append(score[:, mask].mean(1))
    matched = query + block.out(torch.cat(messages, 1)).view_as(query)
    return block.feed_forward(matched[None])[0], (sum(maps) / 2).view(query.shape[:2])


@given(seeds, st.integers(1, 3))
def test_matching_on_foreground_tokens_equals_matching_on_all(seed, shots):
    block = shaken(Matching(0.1))
    torch.manual_seed(seed)
    query, support, mask = torch.randn(2, 3, 4, 64), torch.randn(2, shots, 3, 4, 64), torch.rand(2, shots, 12) < 0.3
    mask[:, :, 0] = True
    matched, correlation = block(query, support.flatten(0, 1), mask)
    for b in range(2):
        assert_close(
            (matched[b], correlation[b]), literal_matching(block, query[b], support[b], mask[b]), atol=1e-4, rtol=0
        )


def test_self_attention_reduces_keys_and_values():
    block, x = shaken(SelfAttention(2, 2, 0.1)), torch.randn(1, 4, 6, 64)
    rows = block.norm(x)
    context = block.reduced_norm(block.reduce(rows.permute(0, 3, 1, 2)).flatten(2)[0].T)
    q, k, v = block.q(rows.flatten(0, 2)), block.k(context), block.v(context)
    heads = [(q[:, h] @ k[:, h].T / 32**0.5).softmax(1) @ v[:, h] for h in (slice(0, 32), slice(32, 64))]
    y = x + block.out(torch.cat(heads, 1)).view_as(x)
    ffn = block.feed_forward
    hidden = F.gelu(ffn.mix(ffn.widen(ffn.norm(y)).permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
    assert_close(block(x), y + ffn.narrow(hidden))


def test_the_decoder_is_hdmnets():
    decoder = shaken(Decoder(10, 0.1, 0.5))
    query, supports, priors = torch.randn(8, 8, 10), torch.randn(2, 8, 8, 10), torch.rand(1, 3, 8, 8)
    shares = (torch.rand(2, 8, 8) < 0.4).float()
    q, s = decoder.reduce["query"](query).relu(), decoder.reduce["support"](supports).relu()
    prototypes = ((s * shares[..., None]).sum((1, 2)) / shares.sum((1, 2))[:, None])[:, None, None].expand_as(s)
    q = decoder.merge["query"](torch.cat([q, prototypes.mean(0), 10 * priors[0].permute(1, 2, 0)], -1)).relu()[None]
    s = decoder.merge["support"](torch.cat([s, prototypes], -1)).relu()
    maps = []
    for stage, matching, add, side in zip(decoder.stages, decoder.matching, decoder.add_priors, (8, 4, 2), strict=True):
        q, s = stage(q), stage(s)
        mask = foreground(F.avg_pool2d(shares, 8 // side).flatten(1))
        matched = literal_matching(matching, q[0], s, mask)[0].permute(2, 0, 1)[None]
        maps.append(add(torch.cat([matched, F.interpolate(priors, side, mode="bilinear", align_corners=True)], 1)))
    state = literal_parse(decoder.parse[2], maps[2]).relu()
    for level in (1, 0):
        state = F.interpolate(state, scale_factor=2, mode="bilinear")
        state = state + literal_parse(decoder.parse[level], maps[level] + state).relu()
    scores = literal_parse(decoder.head, state)
    found = decoder(query[None], supports[None], shares[None], priors).logits
    assert_close(found, scores[:, 1] - scores[:, 0], atol=1e-3, rtol=1e-3)


def test_distillation_follows_hdmnet():
    torch.manual_seed(0)
    maps = [torch.randn(2, side, side, requires_grad=True) for side in (8, 4, 2)]
    target = torch.zeros(2, 16, 16, dtype=torch.uint8)
    target[0, :8], target[1, :8, :8], target[1, 8:] = 1, 1, 255
    teachers = [
        F.interpolate(coarse[:, None], scale_factor=2, mode="bilinear").flatten(1).softmax(1) for coarse in maps[1:]
    ]
    teachers.append(torch.tensor([[0.5, 0.5, 0, 0], [1, 0, 0, 0]]))
    terms = [
        (t.detach() * ((t.detach() + 1e-12).log() - (m.flatten(1).softmax(1) + 1e-12).log())).sum(1).mean()
        for m, t in zip(maps, teachers, strict=True)
    ]
    fast, slow = distillation_loss(maps, target), sum(terms) / 3
    assert_close(fast, slow)
    assert_close(torch.autograd.grad(fast, maps), torch.autograd.grad(slow, maps))


def test_the_loss_follows_equation_18_and_skips_ignored_pixels():
    model = Mtgnet(Recipe(mtgnet=MtgnetSettings(distillation=0)), {"clip.mid": 4})
    logits, target = torch.randn(2, 3, 4), torch.tensor([0, 1, 255], dtype=torch.uint8)[torch.randint(3, (2, 12, 17))]
    q1 = F.interpolate(logits[:, None], (12, 17), mode="bilinear")[:, 0].sigmoid()
    expected = -(target * q1.log() + (1 - target.float()) * (1 - q1).log())
    expected = sum(losses[labels != 255].mean() for losses, labels in zip(expected, target, strict=True)) / 2
    assert_close(model.loss(Output(logits, [logits]), target), expected)
    assert model.loss(Output(logits, [logits]), torch.full_like(target, 255)) == 0


@pytest.mark.parametrize("grid", [(4, 4), (7, 5)])
def test_a_single_pixel_keeps_a_foreground_cell(grid):
    mask = torch.zeros(1, 1, 64, 64, dtype=torch.bool)
    assert not foreground(coverage(mask, grid).flatten(2)).any()
    mask[..., 40, 3] = True
    assert_close(coverage(mask, grid), F.adaptive_avg_pool2d(mask.float(), grid))
    assert foreground(coverage(mask, grid).flatten(2)).sum() == 1


def test_the_dice_term():
    plain, mixed = (Mtgnet(Recipe(train=TrainSettings(dice=weight)), {"clip.mid": 4}) for weight in (0, 2))
    logits, target = torch.randn(2, 5, 5), torch.tensor([0, 1, 255], dtype=torch.uint8)[torch.randint(3, (2, 5, 5))]
    pairs = [(x[t != 255].sigmoid(), t[t != 255]) for x, t in zip(logits, target, strict=True)]
    dice = sum(1 - (2 * (p * t).sum() + 1) / (p.sum() + t.sum() + 1) for p, t in pairs) / 2
    assert_close(mixed.mask_loss(logits, target).mean(), plain.mask_loss(logits, target).mean() + 2 * dice)
