"""The parts of fitting, each against a slow, literal version or a case with a known answer."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.testing import assert_close

from fsscli.models.base import Output
from fsscli.models.fitted import ridge
from fsscli.models.fitted.blend import fit_blend
from fsscli.models.fitted.cells import cell_features, fit_basis
from fsscli.models.fitted.detail import pixel_features
from fsscli.models.fitted.maps import blurred, mask_loss, resized
from fsscli.segmenter import decision, tiles
from fsscli.segmenter.fit import refined
from fsscli.segmenter.forecast import confidence, pooled_iou
from fsscli.segmenter.head import Answer, Head, Question, Support
from fsscli.segmenter.likeness import Likeness
from fsscli.segmenter.photos import Photo
from fsscli.training.detail import Sample, train_detail


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def disc(side, radius, centre=None):
    rows, columns = np.ogrid[:side, :side]
    y, x = centre or (side / 2, side / 2)
    return (rows - y) ** 2 + (columns - x) ** 2 < radius**2


def test_the_ridge_and_its_left_out_maps_are_the_literal_solutions():
    cells = [F.normalize(torch.randn(3, 4, 10), dim=-1) for _ in range(3)]
    coarse = [torch.tensor([0, 1, 2, 255], dtype=torch.uint8)[torch.randint(4, (12, 16))] for _ in cells]
    fitted, unseen = ridge.fit_ridge(cells, coarse, 3, [torch.full((3, 4), image) for image in range(3)])

    rows = torch.cat(cells).flatten(0, 1).double()
    blocks = [own[4 * y : 4 * y + 4, 4 * x : 4 * x + 4].flatten() for own in coarse for y, x in np.ndindex(3, 4)]
    marked = torch.stack([torch.stack([block == label for label in range(3)]) for block in blocks]).double()
    weights = marked.mean(2) @ marked.mean(2).sum(0) ** -ridge.BALANCE
    weights /= weights.mean()
    marked[:, 0] = -marked[:, 1:].sum(1)

    def solved(kept, query):
        def kernels(a):
            values = (torch.exp(a @ rows[kept].T) - 1) / (math.e - 1)
            return torch.cat([values, torch.full((len(a), 1), ridge.CONSTANT)], 1)

        own = kernels(rows[kept])
        penalty = torch.block_diag(ridge.PENALTY * own[:, :-1], torch.zeros(1, 1)) + ridge.JITTER * torch.eye(
            len(own) + 1
        )
        weighted = own.T * weights[kept]
        outputs = kernels(query) @ torch.linalg.solve(weighted @ own + penalty, weighted @ marked[kept].flatten(1))
        maps = outputs.view(3, 4, 3, 4, 4).permute(2, 0, 3, 1, 4).reshape(3, 12, 16).float()
        return maps + torch.tensor([1.0, 0, 0])[:, None, None]

    owner = torch.arange(36) // 12
    assert_close(fitted.maps(cells[0]), solved(owner >= 0, rows[:12]), atol=2e-3, rtol=0)
    for image in range(3):
        assert_close(unseen[image], solved(owner != image, rows[owner == image]), atol=2e-3, rtol=0)


def test_the_loss_is_cross_entropy_and_soft_iou_over_known_pixels():
    logits, weights = torch.randn(4, 50), torch.rand(50)
    labels = torch.tensor([0, 1, 3, 255], dtype=torch.uint8)[torch.randint(4, (50,))]
    known = [(logits[:, p].softmax(0), int(labels[p]), weights[p]) for p in range(50) if labels[p] != 255]
    entropy = sum(-w * chances[label].log() for chances, label, w in known) / sum(w for *_, w in known)
    ious = []
    for wanted in (1, 3):
        shared = sum(w * chances[wanted] for chances, label, w in known if label == wanted)
        united = sum(w if label == wanted else w * chances[wanted] for chances, label, w in known)
        ious.append((shared + 1) / (united + 1))
    assert_close(mask_loss(logits, labels, weights), entropy + 1 - sum(ious) / 2)


def test_the_blur_is_a_gaussian_mean_within_the_map():
    maps = torch.rand(20, 30)
    spread, inside = (ndimage.gaussian_filter(m.numpy(), 2, mode="constant", truncate=6) for m in (maps, maps * 0 + 1))
    assert np.allclose(blurred(maps, 2), spread / inside, atol=1e-5)


def test_the_basis_decorrelates_and_cells_have_unit_length():
    tokens = torch.randn(6, 5, 4, 8) @ torch.randn(8, 8)
    basis = fit_basis([tokens.flatten(0, 1)])
    components = (tokens[:, :, 0].flatten(0, 1) - basis.mean[0]) @ basis.axes[0]
    assert_close(torch.corrcoef(components.T), torch.eye(8), atol=1e-3, rtol=0)
    cells = cell_features(basis.project(tokens.repeat(2, 1, 1, 1)), basis.project(tokens))
    assert_close(cells.flatten(2).norm(dim=-1), torch.ones(12, 5), atol=0.01, rtol=0)


def test_the_blend_follows_the_map_that_was_right():
    labels = torch.from_numpy(disc(40, 9)).byte()
    right, noise = torch.stack([1 - labels, labels]).float(), 2 * torch.randn(2, 40, 40)
    evidence = torch.stack([noise, right])
    blend = fit_blend([evidence], [labels], (1.0, 1.0))
    assert (evidence.sum(0).argmax(0) == labels).float().mean() < 0.7
    assert (blend.logits(evidence).argmax(0) == labels).float().mean() > 0.98


def test_the_net_learns_thin_lines_that_no_cell_holds_and_always_alike():
    def sample(seed):
        random, labels = np.random.RandomState(seed), np.zeros((160, 160), np.uint8)
        for place in random.randint(4, 150, 4):
            labels[place : place + 3] = labels[:, (place * 7) % 150 :][:, :3] = 1
        pixels = torch.from_numpy(180 - 90 * labels + random.randint(30, size=(3, 160, 160))).byte()
        logits = torch.tensor([1.0, -1])[:, None, None].expand(2, 40, 40)
        return Sample(pixel_features(pixels), torch.zeros(10, 10, 4, 4), logits, torch.from_numpy(labels))

    state = torch.get_rng_state()
    net, again = (train_detail([sample(seed) for seed in range(4)], lambda _: None) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(net.state_dict(), again.state_dict(), atol=0, rtol=0)
    new = sample(9)
    found = net(new.pixels[None], net.embed(new.tokens[None]), new.logits[None])[0].argmax(0)
    assert (found & new.labels).sum() / (found | new.labels).sum() > 0.8


def test_labels_that_are_not_refined_keep_their_chances():
    logs, logits = torch.randn(4, 5, 5).log_softmax(0), torch.randn(2, 5, 5)
    chances = refined(logs, [0, 2], logits).exp()
    assert_close(chances[[1, 3]], logs.exp()[[1, 3]])
    assert_close(chances.sum(0), torch.ones(5, 5))
    assert_close(chances[2] / chances[0], (logits[1] - logits[0]).exp())


@pytest.mark.parametrize(("shape", "level"), [((300, 300), 2), ((200, 700), 4)])
def test_tiles_join_into_the_tokens_of_the_whole(shape, level):
    def local(pixels):  # an encoder that sees only each 4-pixel patch
        means = F.avg_pool2d(torch.from_numpy(pixels.copy()).permute(2, 0, 1).float(), 4).permute(1, 2, 0)
        return F.normalize(means + 1, dim=-1)[:, :, None]

    encoders = SimpleNamespace(sides={"dino": 60}, device="cpu", tile_tokens=lambda squares: list(map(local, squares)))
    photo = Photo.read(np.random.RandomState(0).randint(256, size=(*shape, 3), dtype=np.uint8), {})
    rows, columns = tiles.grid_of(shape, level, 15)
    assert_close(tiles.tiled_tokens(encoders, photo, level, 15), local(photo.stretched(4 * rows, 4 * columns)))


def test_tiles_are_for_thin_things_in_images_that_have_the_pixels():
    round_thing, lines = torch.from_numpy(disc(3000, 700)).byte(), torch.zeros(3000, 3000, dtype=torch.uint8)
    lines[torch.arange(3000) % 300 < 8] = 1

    def level(mask, side):
        return tiles.level_to_try([(side, side)], [mask], 2, 30, 14)

    assert (level(round_thing, 3000), level(lines, 200), level(lines, 800)) == (1, 1, 2)
    assert level(lines, 3000) >= 4


def test_losing_classes_leave_no_rim_and_no_specks():
    depth = torch.from_numpy(
        ndimage.distance_transform_edt(disc(120, 40)) - ndimage.distance_transform_edt(~disc(120, 40))
    )
    winner = (2 * depth).clamp(-9, 9).float()
    losers = [Answer((winner + 1.0 * torch.randn(120, 120)).clamp_max(1), 0.9) for _ in range(2)]
    logs = Head(None, 384, 0.5).log_chances([losers[0], Answer(winner, 1.0), losers[1]], absence=True)
    labels = decision.decide(logs, (600, 600), decision.speck_shares([disc(600, 200).view(np.uint8) * 2], 4))
    assert (np.unique(labels).tolist(), ndimage.label(labels)[1]) == ([0, 2], 1)


def test_presence_is_doubted_more_with_more_examples_up_to_five():
    output = Output(torch.zeros(3, 4, 4), presence=torch.full((3,), math.log(6)))
    model = SimpleNamespace(for_many_classes=lambda _: lambda _: output, align_corners=False)
    model.learns_from, model.tests_absence = lambda _: True, lambda: True
    shown, negative = (Support({"tokens": torch.zeros(1)}, np.full((4, 4), value, np.uint8)) for value in (1, 0))
    questions = [Question([shown] * count + [negative], None) for count in (1, 0, 3, 9)]
    answers = Head(model, 4, 0.5).asker(questions)({}, None)
    assert answers.pop(1) is None
    odds = [answer.tempered / (1 - answer.tempered) for answer in answers]
    assert odds == pytest.approx([6, 6 / 3**0.8, 6 / 5**0.8], rel=1e-4)


def test_small_things_stay_where_the_examples_are_small():
    nuclei = sum(disc(500, 4, (y, x)) for y, x in [(40, 40), (90, 300), (400, 77)]).astype(np.uint8)
    found = nuclei.copy()
    found[200, 200:202] = 1
    assert np.array_equal(decision.without_specks(found, decision.speck_shares([nuclei], 2)), nuclei)
    assert not decision.without_specks(found, decision.speck_shares([disc(500, 150).view(np.uint8)], 2)).any()


@given(st.integers(0, 999), st.integers(21, 90), st.integers(17, 90))
def test_enlarging_in_strips_is_the_likeliest_label_of_a_bilinear_mix(seed, height, width):
    labels = np.random.RandomState(seed).randint(3, size=(20, 16)).astype(np.uint8)
    shares = resized(F.one_hot(torch.from_numpy(labels).long(), 3).permute(2, 0, 1).float(), (height, width))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decision, "STRIP_PIXELS", 500)
        large = torch.from_numpy(decision.enlarged(labels, (height, width))).long()
    assert_close(shares.gather(0, large[None])[0], shares.amax(0), atol=1e-4, rtol=0)


def test_pooled_iou_leaves_out_unknown_pixels_and_classes_not_spoken_of():
    found, truth = torch.tensor([[1, 1, 1, 2]]).byte(), torch.tensor([[1, 0, 255, 2]]).byte()
    assert pooled_iou([(found, truth, [1, 2]), (found * 0 + 2, truth * 0, [1])], 3).tolist() == [0, 0.5, 1]


def test_doubt_strangeness_and_a_missing_usual_class_lower_the_confidence():
    signs = torch.from_numpy(disc(20, 6)) * 2.0 - 1

    def rated(logits, usual=1.0, strangeness=0.0):
        return confidence(torch.stack([logits * 0, logits]).log_softmax(0), [usual], strangeness)

    nothing = torch.full_like(signs, -9)
    assert rated(9 * signs) > 0.99 > rated(nothing) > rated(signs / 2) > rated(9 * signs, strangeness=1)
    assert rated(nothing, usual=0.1) > rated(nothing)


def test_only_an_image_unlike_examples_that_are_alike_is_strange():
    def image(kind):
        return F.normalize(kind + 0.3 * torch.randn(8, 8, 4, 64), dim=-1)

    ours, other = torch.randn(2, 64)
    likeness = Likeness(image(ours) for _ in range(3))
    near, far = likeness.distance(image(ours)), likeness.distance(image(other))
    assert (likeness.trust(near), likeness.strangeness(near), likeness.trust(far), likeness.strangeness(far)) == (
        1,
        0,
        0,
        1,
    )
    assert Likeness(image(kind) for kind in torch.randn(3, 64)).strangeness(far) == 0
