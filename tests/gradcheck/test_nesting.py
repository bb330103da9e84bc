"""Arguments, outputs and gradients in any nesting: nothing is passed over in silence."""

from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minis2s import InputError, check_gradients, check_layer

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Box:
    left: object
    right: object


def containers(parts):
    return st.one_of(
        st.lists(parts, min_size=1, max_size=3),
        st.lists(parts, min_size=1, max_size=3).map(tuple),
        st.dictionaries(st.sampled_from(["a", "b", 7]), parts, min_size=1),
        *(st.builds(kind, left=parts, right=parts) for kind in (Pair, Box, SimpleNamespace)),
    )


KINDS = st.sampled_from(["weight", "weight", "mask", "ids", "setting"])
LAYOUTS = st.recursive(KINDS, containers, max_leaves=7)


def mapped(function, tree, name):
    """The same containers around `function(name, leaf)`."""
    if isinstance(tree, dict):
        names = {key: f"{name}[7]" if key == 7 else f"{name}.{key}" for key in tree}
        return {key: mapped(function, tree[key], names[key]) for key in tree}
    if isinstance(tree, Pair | Box | SimpleNamespace):
        sides = ("left", "right")
        return type(tree)(**{s: mapped(function, getattr(tree, s), f"{name}.{s}") for s in sides})
    if isinstance(tree, tuple | list):
        return type(tree)(mapped(function, part, f"{name}[{k}]") for k, part in enumerate(tree))
    return function(name, tree)


def flat(tree, name):
    found = {}
    mapped(found.__setitem__, tree, name)
    return found


@given(LAYOUTS, st.data())
def test_every_float_leaf_is_checked_or_listed_and_an_error_is_found_under_its_path(layout, data):
    rng, layout = np.random.default_rng(0), [layout, "weight"]
    kinds = flat(layout, "params")
    weights = [name for name, kind in kinds.items() if kind == "weight"]
    masks = [name for name, kind in kinds.items() if kind == "mask"]
    planted = data.draw(st.sampled_from(weights))
    others = {"ids": np.arange(2), "setting": "relu"}
    params = mapped(lambda _, kind: others.get(kind, rng.random(2)), layout, "params")

    def forward(params):
        y = mapped(lambda name, x: np.sin(x) if name in weights else None, params, "params")
        return y, params

    def backward(dy, params):
        dy = flat(dy, "params")

        def gradient(name, x):
            return (
                dy[name] * np.cos(x) * (1 + 0.01 * (name == planted)) if name in weights else None
            )

        return mapped(gradient, params, "params")

    def loss(params):
        return sum(np.sin(x).sum() for name, x in flat(params, "params").items() if name in weights)

    grads = backward(mapped(lambda *_: 1, params, "params"), params)
    expected = {name: "wrong" if name == planted else "ok" for name in weights}
    for report in [
        check_gradients(loss, params, grads, constant=masks),
        check_layer(forward, backward, {"params": params}, constant=masks),
    ]:
        assert report.verdicts == expected
        assert list(report.constants) == masks

    unmarked = check_layer(forward, backward, {"params": params})
    assert unmarked.verdicts == expected | dict.fromkeys(masks, "unresolved")


def scale(ids, x, state, mask, eps=0.0):
    return (x * state[0] + state[1]) * mask, (x, state, mask)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda dx, dh, dc: (dx, (dh, dc)),
        lambda dx, dh, dc: (dx, dh, dc),
        lambda dx, dh, dc: (dx, [dh, dc], None),
        lambda dx, dh, dc: (None, dx, (dh, dc)),
        lambda dx, dh, dc: (None, dx, (dh, dc), None, None),
        lambda dx, dh, dc: (np.zeros(3), dx, (dh, dc), np.zeros(3)),
        lambda dx, dh, dc: {"state": (dh, dc), "x": dx, "ids": None},
        lambda dx, dh, dc: {"dstate": (dh, dc), "dx": dx},
        lambda dx, dh, dc: {"x": dx, "state[0]": dh, "state[1]": dc},
        lambda dx, dh, dc: (dx, np.stack([dh, dc])),
        lambda dx, dh, dc: Pair(dx, Pair(dh, dc)),
    ],
)
def test_gradients_may_come_back_by_any_usual_convention(rng, arrange):
    def backward(dy, cache):
        x, state, mask = cache
        return arrange(dy * mask * state[0], dy * mask * x, 2 * dy * mask)

    x, h, c, mask = rng.random((4, 3))
    arguments = {"mask": mask, "state": (h, c), "x": x, "ids": np.arange(3)}
    report = check_layer(scale, backward, arguments, constant="mask")
    assert report.verdicts == {"x": "ok", "state[0]": "ok", "state[1]": "wrong"}
    assert "mask      constant" in str(report)
    assert "1 not checked" in str(report)
    assert "constant" in report._repr_html_()
    assert report.to_dict()["constants"] == ["mask"]


def test_an_array_without_a_gradient_is_not_ok_and_the_report_says_how_to_mark_it(rng):
    x, h, c = rng.random((3, 4))
    functions = (lambda x, state: (x * state[0] + state[1], state), lambda dy, s: dy * s[0])
    report = check_layer(*functions, {"x": x, "state": (h, c)})
    assert report.verdicts == {"x": "ok", "state[0]": "unresolved", "state[1]": "unresolved"}
    assert "constant=['state[0]']" in str(report)
    assert check_layer(*functions, {"x": x, "state": (h, c)}, constant=["state"]).ok
    with pytest.raises(InputError, match=r"constant names stat, but the arrays are x, state\[0\]"):
        check_layer(*functions, {"x": x, "state": (h, c)}, constant=["stat"])
    with pytest.raises(InputError, match=r"constant=\['p.mask'\]"):
        check_gradients(None, {"p": {"w": x, "mask": h}}, {"p": {"w": x}})


def test_one_bare_array_will_do(rng):
    x = rng.random(3)
    assert check_gradients(lambda x: np.sin(x).sum(), x, np.cos(x)).verdicts == {"params": "ok"}
    report = check_layer(lambda z: (np.sin(z), z), lambda dy, z: dy * np.cos(z), x)
    assert report.verdicts == {"z": "ok"}


def test_an_array_in_an_object_is_not_overlooked(rng):
    class Gain:
        def __init__(self):
            self.gain, self.owner = rng.random(3), self

    arguments = {"x": rng.random(3), "layer": Gain()}
    report = check_layer(
        lambda x, layer: (x * layer.gain, layer), lambda dy, c: dy * c.gain, arguments
    )
    assert report.verdicts == {"x": "ok", "layer.gain": "unresolved"}


def test_a_plain_number_is_checked_if_it_gets_a_gradient(rng):
    def forward(x, slope):
        return slope * x, (x, slope)

    arguments = {"x": rng.random(3), "slope": 0.3}
    assert check_layer(forward, lambda dy, c: dy * c[1], arguments).verdicts == {"x": "ok"}
    report = check_layer(forward, lambda dy, c: (dy * c[1], dy.sum()), arguments)
    assert report.verdicts == {"x": "ok", "slope": "wrong"}


def test_a_list_of_plain_numbers_is_said_to_be_unchecked():
    arguments = {"x": np.ones(2), "w": [1.0, 2.0]}
    report = check_layer(lambda x, w: (x * w, w), lambda dy, w: dy * w, arguments)
    assert report.notes == ("w is a list of plain numbers, and is not checked",)


def test_a_generator_of_parameters_is_refused_with_the_way_out():
    with pytest.raises(InputError, match="named_parameters"):
        check_gradients(None, iter([np.ones(2)]), [np.ones(2)])


def test_running_statistics_may_be_updated_and_the_callers_stay_as_they_are(rng):
    x, mean = rng.random(3), np.zeros(3)

    def forward(x, mean):
        mean += 0.1 * (x - mean)
        return 2 * x, None

    params = {"x": x, "mean": mean}
    layer = check_layer(forward, lambda dy, _: 2 * dy, params, constant="mean")
    grads = {"x": np.full(3, 2.0)}
    function = check_gradients(lambda p: forward(**p)[0].sum(), params, grads, constant="mean")
    assert layer.ok
    assert function.ok
    assert not layer.notes
    assert not mean.any()


def test_two_arrays_never_share_a_row_of_the_report():
    params = {"a.b": np.ones(1), "a": {"b": np.ones(1)}}
    with pytest.raises(InputError, match=r"both be reported as a\.b"):
        check_gradients(None, params, params)


def test_gradients_in_the_class_of_the_weights_may_repeat_its_settings():
    @dataclass
    class Layer:
        w: np.ndarray
        name: str = ""
        power: int = 2
        scale: float = 0.5
        activation: object = np.tanh

    def forward(layer):
        return layer.scale * layer.w**layer.power, layer

    layer = Layer(np.arange(1.0, 4), name="first")
    report = check_layer(forward, lambda dy, layer: Layer(dy * layer.w), (layer,))
    assert report.verdicts == {"layer.w": "ok"}
