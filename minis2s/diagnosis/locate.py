"""Find the first place where the model's backward pass goes wrong, from the numbers alone.

One mistake spoils every gradient that is computed after it. So the gradients inside the time loop
are checked in the order in which the backward pass makes them: the first wrong one is the cause.
"""

import textwrap
from itertools import groupby
from typing import Any, NamedTuple

from minis2s.backend import leaves
from minis2s.diagnosis.frozen import FrozenBatch
from minis2s.diagnosis.sites import HIDDEN_SIDE, Site, check_sites, inner_gradients
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.model.weights import Weights


class Place(NamedTuple):
    side: str
    layer: int
    reverse: bool
    step: int
    states: tuple[str, ...]  # whose gradients arrive wrong at this step; or else
    gates: tuple[str, ...]  # whose gradients the cell gets wrong from right ones

    def __str__(self) -> str:
        gates = f"gate{'s' * (len(self.gates) > 1)} {', '.join(self.gates)}"
        parts = " and ".join(f"d{state}" for state in self.states) or gates
        return (
            f"{self.side}, layer {_layer_name(self.layer, self.reverse)}, step {self.step}, {parts}"
        )


class Diagnosis(NamedTuple):
    place: Place | None  # None if all is right inside the time loops
    explanation: str
    causes: list[str]  # wrong tensors that the place does not account for
    consequences: list[str]  # wrong tensors that are computed from the gradient at the place
    states: dict[Site, TensorCheck]

    def to_dict(self) -> dict[str, Any]:
        states = [{**site._asdict(), "verdict": c.verdict} for site, c in self.states.items()]
        return {**self._asdict(), "place": self.place and self.place._asdict(), "states": states}

    def abridged(self, report: Report) -> Report:
        """The report without the details of mere consequences, which would bury the cause."""
        brief = {n: report.tensors[n]._replace(reason="", worst=None) for n in self.consequences}
        return Report({**report.tensors, **brief})

    def __str__(self) -> str:
        lines = ["The gradient arriving at each state, in the order of the backward pass:"]
        width = max(len(_layer_name(site.layer, site.reverse)) for site in self.states)
        for (side, layer, reverse), sites in groupby(self.states, key=lambda site: site[:3]):
            steps = [
                f"step {step}: {self._summary(list(at_step)):7}"
                for step, at_step in groupby(sites, key=lambda site: site.step)
            ]
            name = _layer_name(layer, reverse).ljust(width)
            lines.append(f"  {side} layer {name}   {' '.join(steps)}".rstrip())
        lines += ["  (! is wrong, ? is unresolved)", ""]
        if self.place:
            lines.append(f"First wrong: {self.place}.")
        lines.append(textwrap.fill(self.explanation, 100))
        if self.consequences:
            lines.append(
                f"{len(self.consequences)} wrong tensors are computed after that: consequences."
            )
        if self.causes:
            lines.append(textwrap.fill(f"Wrong at the source: {', '.join(self.causes)}.", 100))
        return "\n".join(lines)

    def _summary(self, sites: list[Site]) -> str:
        marks = {"wrong": "!", "unresolved": "?"}
        verdicts = {site.part: self.states[site].verdict for site in sites}
        return " ".join(f"d{part}{marks[v]}" for part, v in verdicts.items() if v != "ok") or "ok"


def diagnose(frozen: FrozenBatch, report: Report) -> Diagnosis:
    gradients, names = inner_gradients(frozen), frozen.model.cell.states
    states = check_sites(frozen, {s: grad for s, grad in gradients.items() if s.part in names})
    wrong = [name for name, verdict in report.verdicts.items() if verdict == "wrong"]

    for where, at_step in groupby(gradients, key=lambda s: (s.side, s.layer, s.reverse, s.step)):
        sites = list(at_step)
        if arriving := _wrong({site: states[site] for site in sites if site in states}):
            place = Place(*where, tuple(arriving), ())
            explanation = _on_the_way(place, frozen, wrong)
        elif leaving := _wrong(
            check_sites(frozen, {s: gradients[s] for s in sites if s not in states})
        ):
            named_twice = {gate + HIDDEN_SIDE for gate in leaving}
            gates = [gate for gate in leaving if gate not in named_twice]
            place = Place(*where, (), tuple(gates))
            explanation = (
                "What arrives at this step is right, so the mistake is in the cell's backward pass"
            )
        else:
            continue
        part, check = next(iter((arriving or leaving).items()))
        explanation += f". For {part}, {check.reason}." if check.reason else "."
        spoiled = _computed_from(place, frozen.model.params.layout.names)
        consequences = [name for name in wrong if name in spoiled]
        causes = [name for name in wrong if name not in consequences]
        return Diagnosis(place, explanation, causes, consequences, states)

    explanation = (
        "No gradient of a state or a gate is wrong. The mistake is in the last stretch, where "
        "those are gathered into the gradient of a weight."
    )
    return Diagnosis(None, explanation, wrong, [], states)


def _layer_name(layer: int, reverse: bool) -> str:
    return f"{layer} reverse" if reverse else str(layer)


def _wrong(checks: dict[Site, TensorCheck]) -> dict[str, TensorCheck]:
    return {site.part: check for site, check in checks.items() if check.verdict == "wrong"}


def _on_the_way(place: Place, frozen: FrozenBatch, wrong: list[str]) -> str:
    """Name the ways by which a state's gradient gets to this place."""
    encoder = place.side == "encoder"
    sizes = (frozen.batch.source.packing if encoder else frozen.batch.packing).sizes
    alive_next = (*sizes, 0)[place.step + 1]
    config = frozen.model.config
    top, attends = place.layer == config.layers - 1, config.attention != "none"
    output_bias = frozen.model.params.layout.names.decoder.output.bias
    only_h = place.states == ("h",)
    if top and not encoder and only_h and output_bias in wrong:
        return "The output layer's bias is wrong too, so the mistake is in the loss's gradient"

    ways = []
    if only_h and not top:
        ways.append(f"down from layer {place.layer + 1}, through dropout")
    if only_h and top and not encoder:
        ways.append("down from the output layer" + ", through attention" * attends)
    if only_h and top and encoder and attends:
        ways.append("from attention, through the keys and the values")
    if alive_next:
        ways.append(f"back from step {place.step + 1}")
    if encoder and alive_next < sizes[place.step]:
        ways.append(
            "from the decoder, through the context" + " and the bridge" * config.bidirectional
        )
    if not ways:
        return "Nothing follows this state, so its gradient should be zero"
    blame = "on that way" if len(ways) == 1 else "on one of those ways, or where they add up"
    return f"It comes {', and '.join(ways)}. All is right up to there, so the mistake is {blame}"


def _computed_from(place: Place, names: Weights) -> set[str]:
    """The names of the tensors whose gradients are computed from the one at this place."""
    side = names.encoder.side if place.side == "encoder" else names.decoder.side
    own_layer, beneath = side.layers[place.layer][place.reverse], side.layers[: place.layer]
    later = [own_layer, beneath, side.embedding]
    if place.side == "decoder":  # not the keys: attention reaches them without passing a cell
        later += [names.encoder.side, names.encoder.bridges]
    return set(leaves(later))
