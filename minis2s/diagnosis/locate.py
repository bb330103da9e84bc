"""Find the first place where the model's backward pass goes wrong, from the numbers alone.

One bug spoils every gradient that is computed after it. So the gradients inside the time loop are
checked in the order in which the backward pass computes them: the first wrong one shows the cause.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from minis2s.backend import leaves
from minis2s.diagnosis.frozen import FrozenBatch
from minis2s.diagnosis.sites import Layer, Nudges, Site, gate_inputs
from minis2s.gradcheck.check import check_gradients
from minis2s.gradcheck.report import Report, TensorCheck
from minis2s.layers import Cell, zeros_like
from minis2s.layers.bidirectional import loops
from minis2s.layers.recurrent import begins_a_chunk
from minis2s.model.weights import Weights

Checks = dict[Site, dict[str, TensorCheck]]
MARKS = {"wrong": "!", "unresolved": "?"}
ENTRIES = 12  # checked one by one at each site; random directions cover the others


class Place(NamedTuple):
    """A step, and its gradients that are wrong: either some states, or some gates."""

    side: str
    layer: int
    reverse: bool
    step: int
    states: tuple[str, ...]  # their gradients are wrong when they arrive at this step
    gates: tuple[str, ...]  # the cell computes their gradients wrongly, from correct ones

    @property
    def parts(self) -> str:
        if self.states:
            return " and ".join(f"d{state}" for state in self.states)
        return f"{'gate' if len(self.gates) == 1 else 'gates'} {', '.join(self.gates)}"

    def __str__(self) -> str:
        name = Layer(self.side, self.layer, self.reverse).name
        return f"{self.side}, layer {name}, step {self.step}, {self.parts}"


class Diagnosis(NamedTuple):
    place: Place | None  # None if no gradient inside the time loops is wrong
    explanation: str  # a sentence on each line
    causes: list[str]  # wrong tensors that the place does not account for
    consequences: list[str]  # wrong tensors that are computed from the gradient at the place
    states: Checks

    def to_dict(self) -> dict[str, Any]:
        states = [
            {**where._asdict(), "step": step, "part": part, "verdict": check.verdict}
            for (where, step), checks in self.states.items()
            for part, check in checks.items()
        ]
        return {**self._asdict(), "place": self.place and self.place._asdict(), "states": states}

    def abridged(self, report: Report) -> Report:
        """The report without the details of the consequences, so that the cause stands out."""
        tensors = dict(report.tensors)
        for name in self.consequences:
            tensors[name] = tensors[name]._replace(reason="", worst=None)
        return Report(tensors)

    def __str__(self) -> str:
        first = [f"First wrong: {self.place}."] if self.place else []
        lines = [*_table(self.states), "", *first, self.explanation]
        if count := len(self.consequences):
            lines.append(f"This gradient goes into {count} of the wrong tensors.")
        if self.causes:
            verb = "does not go into" if self.place else "affects"
            lines.append(f"It {verb} these wrong tensors:")
            lines += [f"  {name}" for name in self.causes]
        return "\n".join(lines)


def diagnose(frozen: FrozenBatch, report: Report) -> Diagnosis:
    cell = frozen.model.cell
    records = {
        (where, step): record
        for where, steps in reversed(frozen.record().items())
        for step, record in reversed(list(enumerate(steps)))
    }
    arriving = {at: dict(zip(cell.states, r.arriving, strict=True)) for at, r in records.items()}
    states = _check(frozen, arriving)
    wrong_tensors = list(_wrong_parts(report.tensors))
    passed: list[TensorCheck] = []  # those that come before the first wrong one

    for (where, step), record in records.items():
        # First the gradients that arrive at this step.
        if wrong := _wrong_parts(states[where, step]):
            place = Place(*where, step, states=tuple(wrong), gates=())
            sentences = _explain_states(place, frozen, wrong_tensors)
            break
        passed += states[where, step].values()

        # Then the gradients that the cell computes from them.
        dzx, dzh, *_ = record.returned
        dz = gate_inputs(cell, dzx, zeros_like(dzx) if dzh is None else dzh)
        (checks,) = _check(frozen, {(where, step): dz}).values()
        if wrong := _wrong_parts(checks):
            place = Place(*where, step, states=(), gates=_wrong_gates(cell, wrong))
            correct = f"The gradients that arrive at step {step} are correct."
            sentences = [correct, "So the bug is in how the cell passes them back to its gates."]
            break
        passed += checks.values()
    else:
        sentences = _explain_weights(frozen, wrong_tensors) + _doubts(passed)
        return Diagnosis(None, "\n".join(sentences), wrong_tensors, [], states)

    check = next(iter(wrong.values()))
    if check.reason:
        label = f"d{place.states[0]}" if place.states else f"gate {place.gates[0]}"
        sentences.insert(0, f"For {label}, {check.reason}.")
    spoiled = _computed_from(place, frozen.model.params.layout.names)
    consequences = [name for name in wrong_tensors if name in spoiled]
    causes = [name for name in wrong_tensors if name not in spoiled]
    return Diagnosis(place, "\n".join(sentences + _doubts(passed)), causes, consequences, states)


def _check(frozen: FrozenBatch, gradients: Nudges) -> Checks:
    """Compare the gradients at these sites with finite differences."""
    nudges = zeros_like(gradients)
    loss = frozen._replace(nudges=nudges).loss
    report = check_gradients(loss, leaves(nudges), leaves(gradients), rtol=0, max_entries=ENTRIES)
    checks = iter(report.tensors.values())
    return {site: {part: next(checks) for part in parts} for site, parts in gradients.items()}


def _wrong_gates(cell: Cell, inputs: Collection[str]) -> tuple[str, ...]:
    """The gates of these inputs. Gate n is called n_hh if only its block of zh is wrong."""
    gates = [gate for gate in cell.gates if f"z{gate}" in inputs or f"zx_{gate}" in inputs]
    others = [f"{gate}_hh" for gate in cell.gates if f"zh_{gate}" in inputs and gate not in gates]
    return (*gates, *others)


def _wrong_parts(checks: dict[str, TensorCheck]) -> dict[str, TensorCheck]:
    return {part: check for part, check in checks.items() if check.verdict == "wrong"}


def _doubts(passed: list[TensorCheck]) -> list[str]:
    if all(check.verdict == "ok" for check in passed):
        return []
    return ["But some of those gradients were unresolved, so the bug could also be among them."]


def _computed_from(place: Place, names: Weights) -> set[str]:
    """The names of the tensors whose gradients are computed from the one at this place."""
    side = names.encoder.side if place.side == "encoder" else names.decoder.side
    own_layer = loops([side.layers[place.layer]])[place.reverse]
    later = [own_layer, side.layers[: place.layer], side.embedding]
    if place.side == "decoder":  # not the keys: attention reaches them without passing a cell
        later += [names.encoder.side, names.encoder.context and names.encoder.context.bridges]
    return set(leaves(later))


def _table(states: Checks) -> list[str]:
    """A row for each layer, with the verdicts of its steps."""
    width = max(len(where.name) for where, _ in states)
    rows = {where: f"  {where.side} layer {where.name:{width}}  " for where, _ in states}
    for (where, step), checks in states.items():
        marked = [f"d{part}{MARKS[c.verdict]}" for part, c in checks.items() if c.verdict != "ok"]
        rows[where] += f" step {step}: {' '.join(marked) or 'ok':7}"
    title = "The gradient that arrives at each state, in the order of the backward pass:"
    return [title, *map(str.rstrip, rows.values()), "  (! means wrong, and ? means unresolved)"]


def _explain_states(place: Place, frozen: FrozenBatch, wrong_tensors: list[str]) -> list[str]:
    config, names = frozen.model.config, frozen.model.params.layout.names
    under_the_loss = place.side == "decoder" and place.layer == config.layers - 1
    if under_the_loss and place.states == ("h",) and names.decoder.output.bias in wrong_tensors:
        earlier = "The gradient of the output layer's bias is wrong too, and is computed earlier."
        return [earlier, "So the bug is in the backward pass of the loss."]

    paths = _paths(place, frozen)
    if not paths:
        return ["No gradient should reach this state, but one does."]
    correct = "The gradients of all states and gates before it in the backward pass are correct."
    if len(paths) == 1:
        return [correct, f"So the bug is in how {paths[0]}."]
    choices = [f"- in how {path}" for path in paths]
    return [correct, "So the bug is in one of these places:", *choices, "- where these are added"]


def _paths(place: Place, frozen: FrozenBatch) -> list[str]:
    """Each way by which a gradient gets to this place."""
    config, step, parts = frozen.model.config, place.step, place.parts
    in_encoder, attends = place.side == "encoder", config.attention != "none"
    sizes = (frozen.batch.source.packing if in_encoder else frozen.batch.packing).sizes
    going_on = sizes[step + 1] if step + 1 < len(sizes) else 0  # sentences that have a next step

    paths = []
    if place.states == ("h",):  # nothing above a layer reads its other states
        if place.layer < config.layers - 1:
            paths.append(f"layer {place.layer + 1} passes dh down, through dropout")
        elif not in_encoder:
            paths.append("the output layer passes dh down" + ", through attention" * attends)
        elif attends:
            paths.append("attention passes dh back, through the keys and the values")
    if going_on and not begins_a_chunk(step + 1, frozen.truncate):
        paths.append(f"step {step + 1} passes {parts} back to step {step}")
    if in_encoder and going_on < sizes[step]:
        bridge = " and the bridge" * config.bidirectional
        paths.append(f"the decoder passes {parts} back to the encoder, through the context{bridge}")
    return paths


def _explain_weights(frozen: FrozenBatch, wrong_tensors: list[str]) -> list[str]:
    """For a bug that leaves every gradient inside the time loops as it should be."""
    layers = frozen.model.params.layout.names.recurrent
    cells_own = {str(tensor): key for layer in layers for key, tensor in layer.cell.items()}
    correct = "The gradients of all states and gates are correct."
    if all(tensor in cells_own for tensor in wrong_tensors):
        keys = dict.fromkeys(f'dweights["{cells_own[tensor]}"]' for tensor in wrong_tensors)
        return [correct, f"So the bug is in {' and '.join(keys)} of the cell's backward pass."]
    return [correct, "So the bug is in the code that computes the gradients of the weights."]


def explain_truncation(frozen: FrozenBatch, plain: Report, held: Report) -> list[str]:
    """Compare two checks: one by plain finite differences, and one with the states held."""
    chunk, longest = frozen.truncate, frozen.longest
    if not frozen.has_cuts:
        return [
            f"The longest sentence has {longest} steps, so --truncate {chunk} cuts nothing here.",
            f"The table is of the whole gradient. To check a cut, give a number below {longest}.",
        ]

    differing = _wrong_parts(plain.tensors)
    sentences = [
        f"With --truncate {chunk}, no gradient passes from step {chunk} back to step {chunk - 1}.",
        "The state still passes forward there, so finite differences measure the whole gradient.",
        f"They disagree with {len(differing)} of the {len(plain.tensors)} truncated gradients"
        + (", by these relative errors:" if differing else "."),
    ]
    width = max(map(len, differing), default=0)
    for name, check in differing.items():
        error = "" if check.error is None else f"{check.error:.0e}"
        sentences.append(f"  {name:{width}}  {error}")
    sentences.append("Truncation holds the state at a cut constant, and so does the table above.")
    if held.ok:
        sentences.append("Every tensor there is ok: the truncated gradient is computed correctly.")
    elif _wrong_parts(held.tensors):
        sentences.append("So truncation does not explain the tensors that are wrong there.")
    return sentences
