"""Find the first place where the model's backward pass goes wrong, from the numbers alone.

One bug spoils every gradient that is computed after it. So the gradients inside the time loop are
checked in the order in which the backward pass computes them: the first wrong one shows the cause.
"""

from itertools import groupby
from typing import Any, NamedTuple

from minis2s.backend import leaves
from minis2s.diagnosis import explain
from minis2s.diagnosis.frozen import FrozenBatch, check_sites, inner_gradients
from minis2s.diagnosis.sites import (
    HIDDEN_SIDE,
    Layer,
    Place,
    Site,
    layer_name,
)
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.layers.bidirectional import loops
from minis2s.model.weights import Weights

Checks = dict[Site, TensorCheck]
MARKS = {"wrong": "!", "unresolved": "?"}


class Diagnosis(NamedTuple):
    place: Place | None  # None if no gradient inside the time loops is wrong
    explanation: str  # a sentence on each line
    causes: list[str]  # wrong tensors that the place does not account for
    consequences: list[str]  # wrong tensors that are computed from the gradient at the place
    states: Checks

    def to_dict(self) -> dict[str, Any]:
        states = [{**site._asdict(), "verdict": c.verdict} for site, c in self.states.items()]
        return {**self._asdict(), "place": self.place and self.place._asdict(), "states": states}

    def abridged(self, report: Report) -> Report:
        """The report without the details of the consequences, so that the cause stands out."""
        tensors = dict(report.tensors)
        for name in self.consequences:
            tensors[name] = tensors[name]._replace(reason="", worst=None)
        return Report(tensors)

    def __str__(self) -> str:
        lines = [*_table(self.states), ""]
        if self.place:
            lines.append(f"First wrong: {self.place}.")
        lines.append(self.explanation)
        if count := len(self.consequences):
            lines.append(f"This gradient goes into {count} of the wrong tensors.")
        if self.causes:
            verb = "does not go into" if self.place else "affects"
            lines.append(f"It {verb} these wrong tensors:")
            lines += [f"  {name}" for name in self.causes]
        return "\n".join(lines)


def diagnose(frozen: FrozenBatch, report: Report) -> Diagnosis:
    gradients, state_names = inner_gradients(frozen), frozen.model.cell.states
    states = check_sites(frozen, {s: g for s, g in gradients.items() if s.part in state_names})
    wrong_tensors = [name for name, verdict in report.verdicts.items() if verdict == "wrong"]
    passed: Checks = {}  # the sites that come before the first wrong one

    for where, at_step in groupby(gradients, key=lambda s: (s.side, s.layer, s.reverse, s.step)):
        sites = list(at_step)

        # First the gradients that arrive at this step.
        checks = {site: states[site] for site in sites if site in states}
        if wrong := _wrong_parts(checks):
            place = Place(*where, states=tuple(wrong), gates=())
            sentences = explain.wrong_states(place, frozen, wrong_tensors)
            break
        passed |= checks

        # Then the gradients that the cell computes from them.
        checks = check_sites(frozen, {s: gradients[s] for s in sites if s not in states})
        if wrong := _wrong_parts(checks):
            named_twice = {gate + HIDDEN_SIDE for gate in wrong}
            gates = tuple(gate for gate in wrong if gate not in named_twice)
            place = Place(*where, states=(), gates=gates)
            sentences = explain.wrong_gates(place)
            break
        passed |= checks
    else:
        sentences = explain.wrong_weights(frozen, wrong_tensors) + _doubts(passed)
        return Diagnosis(None, "\n".join(sentences), wrong_tensors, [], states)

    part, check = next(iter(wrong.items()))
    if check.reason:
        label = f"d{part}" if place.states else f"gate {part}"
        sentences.insert(0, f"For {label}, {check.reason}.")
    spoiled = _computed_from(place, frozen.model.params.layout.names)
    consequences = [name for name in wrong_tensors if name in spoiled]
    causes = [name for name in wrong_tensors if name not in spoiled]
    return Diagnosis(place, "\n".join(sentences + _doubts(passed)), causes, consequences, states)


def _wrong_parts(checks: Checks) -> dict[str, TensorCheck]:
    return {site.part: check for site, check in checks.items() if check.verdict == "wrong"}


def _doubts(passed: Checks) -> list[str]:
    if all(check.verdict == "ok" for check in passed.values()):
        return []
    return ["But some of those gradients were unresolved, so the bug could also be among them."]


def _computed_from(place: Place, names: Weights) -> set[str]:
    """The names of the tensors whose gradients are computed from the one at this place."""
    side = names.encoder.side if place.side == "encoder" else names.decoder.side
    own_layer, beneath = (
        loops([side.layers[place.layer]])[place.reverse],
        side.layers[: place.layer],
    )
    later = [own_layer, beneath, side.embedding]
    if place.side == "decoder":  # not the keys: attention reaches them without passing a cell
        later += [names.encoder.side, names.encoder.context and names.encoder.context.bridges]
    return set(leaves(later))


def _table(states: Checks) -> list[str]:
    """A row for each layer, with the verdicts of its steps."""
    lines = ["The gradient that arrives at each state, in the order of the backward pass:"]
    width = max(len(layer_name(site)) for site in states)
    for where, in_layer in groupby(states, lambda site: Layer(site.side, site.layer, site.reverse)):
        row = f"  {where.side} layer {layer_name(where):{width}}  "
        for step, sites in groupby(in_layer, lambda site: site.step):
            verdicts = {site.part: states[site].verdict for site in sites}
            marked = [f"d{part}{MARKS[v]}" for part, v in verdicts.items() if v != "ok"]
            row += f" step {step}: {' '.join(marked) or 'ok':7}"
        lines.append(row.rstrip())
    return [*lines, "  (! means wrong, and ? means unresolved)"]
