"""Put what the checks found into words. Each function returns a list of sentences."""

from minis2s.diagnosis.frozen import FrozenBatch
from minis2s.diagnosis.sites import Place, cut_steps
from minis2s.gradcheck.report import Report


def wrong_gates(place: Place) -> list[str]:
    return [
        f"The gradients that arrive at step {place.step} are correct.",
        "So the bug is in how the cell's backward pass turns them into the gradients of the gates.",
    ]


def wrong_states(place: Place, frozen: FrozenBatch, wrong_tensors: list[str]) -> list[str]:
    config, names = frozen.model.config, frozen.model.params.layout.names
    under_the_loss = place.side == "decoder" and place.layer == config.layers - 1
    if under_the_loss and place.states == ("h",) and names.decoder.output.bias in wrong_tensors:
        return [
            "The gradient of the output layer's bias is wrong too, and that is computed earlier.",
            "So the bug is in the backward pass of the loss.",
        ]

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
    if going_on and step + 1 not in cut_steps(len(sizes), frozen.truncate):
        paths.append(f"step {step + 1} passes {parts} back to step {step}")
    if in_encoder and going_on < sizes[step]:
        bridge = " and the bridge" * config.bidirectional
        paths.append(f"the decoder passes {parts} back to the encoder, through the context{bridge}")
    return paths


def wrong_weights(frozen: FrozenBatch, wrong_tensors: list[str]) -> list[str]:
    """For a bug that leaves every gradient inside the time loops as it should be."""
    cells_own: dict[str, str] = {}  # from the tensor's name in the model to its name in the cell
    for layer in frozen.model.params.layout.names.recurrent:
        cells_own |= {str(tensor): name for name, tensor in layer.cell.items()}

    correct = "The gradients of all states and gates are correct."
    if all(tensor in cells_own for tensor in wrong_tensors):
        keys = dict.fromkeys(f'dweights["{cells_own[tensor]}"]' for tensor in wrong_tensors)
        return [correct, f"So the bug is in {' and '.join(keys)} of the cell's backward pass."]
    return [correct, "So the bug is in the code that computes the gradients of the weights."]


def truncation(frozen: FrozenBatch, plain: Report, held: Report) -> list[str]:
    """Compare two checks: one by plain finite differences, and one with the states held."""
    chunk, longest = frozen.truncate, frozen.longest
    if not frozen.has_cuts:
        return [
            f"The longest sentence in this check has {longest} steps, so --truncate {chunk} "
            "cuts nothing here.",
            "The table above is the check of the whole gradient.",
            f"To check a cut, give a --truncate below {longest}.",
        ]

    differing = [name for name, verdict in plain.verdicts.items() if verdict == "wrong"]
    sentences = [
        f"With --truncate {chunk}, no gradient passes from step {chunk} back to step {chunk - 1}.",
        "The state still passes forward there, and finite differences see only the forward pass.",
        "So they measure the whole gradient, of which truncation leaves out a part on purpose.",
        f"They disagree with {len(differing)} of the {len(plain.tensors)} truncated gradients"
        + (", by these relative errors:" if differing else "."),
    ]
    width = max(map(len, differing), default=0)
    for name in differing:
        error = plain.tensors[name].error
        sentences.append(f"  {name:{width}}  {'' if error is None else format(error, '.0e')}")
    sentences += [
        "Truncation treats the state that enters a chunk as a constant.",
        "In the table above, the finite differences hold that state constant too.",
    ]
    if held.ok:
        sentences.append(
            "There every tensor is ok, so the truncated gradient is computed correctly."
        )
    elif "wrong" in held.verdicts.values():
        sentences.append("So truncation does not explain the tensors that are wrong there.")
    return sentences
