"""MFGNet against a slow, literal version of the paper's equations."""

import pytest
import torch
import torch.nn.functional as F
from conftest import random_inputs
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fsscli.config import recipe as recipes
from fsscli.config.settings import MfgnetSettings, Recipe
from fsscli.models.mfgnet.model import Mfgnet
from fsscli.models.mfgnet.modules import Aspp, GuidedStep

LEVELS = ("high", "mid", "low")
subsets = st.sets(st.sampled_from(LEVELS)).map(tuple)


def similarity(query, supports, masks):
    """Eq. 4 and 5 for ``query`` [N, C], ``supports`` [K, N, C] and ``masks`` [K, N]."""
    best = torch.zeros(len(query))
    for support, mask in zip(supports, masks, strict=True):
        masked = support * mask[:, None]
        for cell, q in enumerate(query):
            best[cell] += max(s @ q / (s.norm() * q.norm()) for s in masked[mask])
    return (best - best.min()) / (best.max() - best.min())


def literal_forward(model, query, supports, masks):
    def narrow(layer, x):
        return layer(x / x.pow(2).mean(-1, keepdim=True).sqrt()).relu()

    def on_grid(rows):
        return rows.view(1, 4, 4, -1)

    features = {level: narrow(model.reduce[level], query[level]) for level in LEVELS}
    higher = None
    for level in (level for level in LEVELS if level in model.settings.srm_levels):  # Eq. 2
        sim, own = similarity(query[level], supports[level], masks), features[level]
        guided = torch.diag(sim) @ own if model.settings.srm == "spatial" else (sim @ own / sim.sum()).repeat(16, 1)
        joined = guided if higher is None else torch.cat([guided, higher], 1)
        higher = own * model.srms[level].gate(joined).sigmoid()  # Eq. 6
    pooled = [support[mask].mean(0) for support, mask in zip(supports["mid"], masks, strict=True)]
    prototype = sum(model.reduce_support(p / p.pow(2).mean().sqrt()) for p in pooled).div(len(pooled)).relu()
    y = coarse = model.aspp(on_grid(features["mid"] if higher is None else higher), prototype[None])  # Eq. 7
    for level in LEVELS:  # Eq. 3
        if level in model.settings.guide_levels:
            y = y + y.flatten(0, 2).mean(0) * on_grid(features[level])  # Eq. 8
        y = y + model.steps[level].refine(y)
    return model.head(y)[0, ..., 0], model.auxiliary_head(coarse)[0, ..., 0]


@given(st.integers(0, 10_000), st.integers(1, 3), st.sampled_from(["spatial", "channel"]), subsets, subsets)
def test_the_forward_pass_follows_the_equations(seed, shots, reading, srms, guides):
    settings = MfgnetSettings(width=8, srm=reading, srm_levels=srms, guide_levels=guides, feature_dropout=0)
    inputs, channels = random_inputs(seed, shots, grid=4)
    model = Mfgnet(Recipe(mfgnet=settings), channels)
    output, masks = model(inputs), inputs.support_masks[..., ::4, ::4].flatten(2)
    for b in range(2):
        query = {level: inputs.query[f"resnet.{level}"][b].flatten(0, 1) for level in LEVELS}
        supports = {level: inputs.support[f"resnet.{level}"][b].flatten(1, 2) for level in LEVELS}
        assert_close((output.logits[b], output.auxiliary[0][b]), literal_forward(model, query, supports, masks[b]))


def test_aspp_joins_the_prototype_and_five_branches():
    aspp, query, prototype = Aspp(4, 60), torch.randn(1, 20, 20, 4), torch.randn(1, 4)
    x = aspp.join(torch.cat([query, prototype.repeat(1, 20, 20, 1)], -1)).relu()
    branches = [aspp.point(x)]
    for rate, branch in zip((6, 12, 18), aspp.atrous, strict=True):
        spread = F.conv2d(x.permute(0, 3, 1, 2), branch.spread.weight, padding=rate, dilation=rate, groups=4)
        branches.append(branch.mix(spread.permute(0, 2, 3, 1)))
    branches.append(aspp.pooled(x.mean((1, 2))).repeat(1, 20, 20, 1))
    assert_close(aspp(query, prototype), aspp.merge(torch.cat(branches, -1).relu()).relu())


@pytest.mark.parametrize("method", ["concat", "product", "matmul", None])
def test_the_other_ways_of_guiding(method):
    step, y, f = GuidedStep(4, method), torch.randn(6, 4), torch.randn(6, 4)
    expected = {
        "concat": lambda: step.join(torch.cat([y, f], 1)).relu(),
        "product": lambda: y * f,
        "matmul": lambda: y + torch.stack([y @ (f.T @ y[:, channel] / 6).softmax(0) for channel in range(4)], 1),
        None: lambda: y,
    }[method]()
    assert_close(step.guide(y.view(1, 2, 3, 4), f.view(1, 2, 3, 4)).view(6, 4), expected)


def test_the_loss_follows_equation_9():
    inputs, channels = random_inputs(0, 1)
    model = Mfgnet(Recipe(mfgnet=MfgnetSettings(width=8, auxiliary=0.3)), channels)
    output, target = model(inputs), inputs.support_masks[:, 0]
    final, auxiliary = (
        F.binary_cross_entropy(
            F.interpolate(x[:, None], 32, mode="bilinear", align_corners=True)[:, 0].sigmoid(), target.float()
        )
        for x in (output.logits, output.auxiliary[0])
    )
    assert_close(model.loss(output, target.to(torch.uint8)), 0.3 * auxiliary + final)


def test_standardised_maps_use_the_statistics_of_the_calibration_episodes():
    (first, channels), (second, _), (inputs, _) = (random_inputs(seed, 1, grid=4) for seed in range(3))
    model = Mfgnet(Recipe(mfgnet=MfgnetSettings(width=8, standardise=True, prior_maps=True)), channels)
    model.calibrate(iter([first, second]), {})
    seen = torch.cat([first.query["resnet.mid"], second.query["resnet.mid"]]).flatten(0, 2)
    mean, deviation = seen.mean(0), seen.std(0, correction=0)
    query, supports = (
        (x["resnet.mid"][0].flatten(-3, -2) - mean) / (deviation + 0.02 * deviation.mean())
        for x in (inputs.query, inputs.support)
    )
    masks, maps = inputs.support_masks[0, :, ::4, ::4].flatten(1), model.priors(inputs)
    assert_close(maps["mid"][0].flatten(), similarity(query, supports, masks))
    pooled = supports[0, masks[0]].mean(0)[None, None]
    assert_close(maps["mid-prototype"][0].flatten(), similarity(query, pooled, torch.ones(1, 1, dtype=torch.bool)))


@pytest.mark.parametrize(("name", "stated_rate"), [("pascal", 0.0025), ("coco", 0.005)])
def test_the_papers_recipes_have_pfenets_rate_and_hear_the_high_level_from_the_start(name, stated_rate):
    def response(recipe):
        inputs, channels = random_inputs(0, 1)
        high = inputs.support["resnet.high"].requires_grad_()
        return torch.autograd.grad(Mfgnet(recipe, channels).eval()(inputs).logits.sum(), high)[0].norm()

    recipe = recipes.load(name, "mfgnet")
    assert recipe.train.lr == pytest.approx(10 * stated_rate)
    assert response(recipe) > 1000 * response(recipes.override(recipe, {"mfgnet.prior_maps": False}))
