"""The contract that every architecture keeps, under each of its switches."""

import pytest
import torch
from conftest import untrained
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fsscli.config.recipe import architectures, override
from fsscli.config.settings import Recipe
from fsscli.models.base import Inputs
from fsscli.models.ops import best_cosine, best_cosine_padded
from fsscli.models.registry import ARCHITECTURES

VARIANTS = [
    {"arch": "mtgnet"},
    {"arch": "mtgnet", "mtgnet.mtpr": False},
    {"arch": "mtgnet", "mtgnet.taff": False, "mtgnet.fcwa": False},
    {"arch": "mtgnet", "mtgnet.decoder_features": "resnet"},
    {"arch": "mtgnet", "mtgnet.decoder_features": "dino"},
    {"arch": "mfgnet"},
    {"arch": "mfgnet", "mfgnet.standardise": True, "mfgnet.prior_maps": True},
    {"arch": "mfgnet", "mfgnet.srm": "channel", "mfgnet.guide": "matmul"},
    {"arch": "mfgnet", "mfgnet.srm_levels": ["low"], "mfgnet.guide": "concat"},
    {"arch": "fusion", "train.absent": 0.2},
    {"arch": "fusion", "train.absent": 0.2, "fusion.cues": ["prototype"], "fusion.shapes": 0, "fusion.upsample": False},
]


@pytest.fixture(params=VARIANTS, ids=lambda settings: ",".join(map(str, settings.values())))
def recipe(request):
    return override(Recipe(), request.param | {"mfgnet.width": 16})


def pick(inputs, episodes, shots):
    query = {name: values[episodes] for name, values in inputs.query.items()}
    support = {name: values[episodes][:, shots] for name, values in inputs.support.items()}
    return Inputs(query, support, inputs.support_masks[episodes][:, shots], inputs.text[episodes])


def test_every_architecture_has_recipes():
    assert architectures() == sorted(ARCHITECTURES)


@given(st.integers(0, 99), st.integers(1, 3), st.booleans())
def test_matching_a_whole_batch_equals_matching_each_support(seed, shots, mixed):
    torch.manual_seed(seed)
    query, support = torch.randn(2, 9, 4), torch.randn(2, shots, 9, 4)
    mask, mixing = torch.rand(2, shots, 9) < torch.rand(2, shots, 1), torch.rand(2, shots, 9, 9) if mixed else None
    assert_close(best_cosine_padded(query, support, mask, mixing), best_cosine(query, support, mask, mixing))


def test_order_of_supports_and_batch_neighbours_do_not_matter(recipe):
    model, inputs = untrained(recipe, 1, 3)
    logits = model(inputs).logits
    assert_close(model(pick(inputs, [0, 1], [2, 0, 1])).logits, logits)
    assert_close(model(pick(inputs, [1], [0, 1, 2])).logits, logits[1:])


def test_repeating_a_support_changes_nothing_but_its_mask_matters(recipe):
    model, inputs = untrained(recipe, 2, 1)
    logits = model(inputs).logits
    assert_close(model(pick(inputs, [0, 1], [0] * 5)).logits, logits)
    inputs.support_masks = ~inputs.support_masks
    assert not torch.equal(model(inputs).logits, logits)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients_are_finite_even_with_an_empty_support(recipe, dtype):
    model, inputs = untrained(recipe, 3, 2)
    inputs.support_masks[0] = False
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        output = model.train()(inputs)
    model.loss(output, inputs.support_masks[:, 0].to(torch.uint8)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_bfloat16_gives_each_kernel_the_gradient_of_float32_at_real_sizes(arch):
    found = []
    for mixed in (False, True):
        model, inputs = untrained(override(Recipe(arch=arch), {"mfgnet.width": 64}), 5, 1, grid=30)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            output = model(inputs)
        model.loss(output, inputs.support_masks[:, 0].to(torch.uint8)).backward()
        found.append({name: p.grad for name, p in model.named_parameters() if p.ndim > 1 and p.grad is not None})
    exact, rough = found
    assert exact
    assert [name for name, grad in exact.items() if not (rough[name] - grad).norm() <= 0.3 * grad.norm()] == []


def test_priors_lie_between_0_and_1(recipe):
    model, inputs = untrained(recipe, 4, 2)
    priors = model.priors(inputs)
    assert priors.keys() - {"descriptions"} <= set(model.prior_names())
    assert all(values.min() >= 0 and 0 < values.max() <= 1 for values in priors.values())
