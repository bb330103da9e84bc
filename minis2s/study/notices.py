"""What a reader must know about a model and a pair, before trusting the report's pictures."""

from minis2s.data.vocabulary import Vocabulary
from minis2s.model.cells import BUILT_IN
from minis2s.model.config import INITIAL_RANGE
from minis2s.model.seq2seq import Seq2Seq
from minis2s.study.pair import Sentence
from minis2s.study.runner import PairRunner
from minis2s.study.training_log import TrainingLog
from minis2s.symbols import UNK


def notices(
    runner: PairRunner, source: Sentence, target: Sentence | None, log: TrainingLog | None
) -> list[str]:
    translator, name = runner.pair.translator, runner.model.config.cell
    found = []
    if _looks_untrained(runner.model):
        found.append(
            f"This model looks untrained: its recurrent weights are all still within "
            f"±{INITIAL_RANGE}, where they start. Its output means nothing, but its gradients are "
            "those that training begins with."
        )
    if runner.pair.was_cut:
        found.append(
            f"The model did not end its translation, so it was cut at the limit of "
            f"{len(runner.fed)} tokens."
        )
    found += _unknown_tokens("source", source, translator.source_vocab)
    found += _unknown_tokens("target", target, translator.target_vocab)

    if runner.twin and name not in BUILT_IN:
        ours = runner.twin.name.upper()
        found.append(
            f"The cell “{name}” has the same forward pass as the built-in {ours}, so this page "
            f"shows the {ours}'s gates and equations. The gradients come from your backward pass."
        )
        if runner.twin.name == "lstm":
            found[-1] += " If that returns no dstate, dc is worked out from your dh and dc_next."
    if log and log.plant:
        found.append(
            f"This model was trained with the planted bug “{log.plant}”, so its updates used "
            "wrong gradients. The gradients of this pair are computed without the bug."
        )
    if log and log.truncate:
        found.append(
            f"This model was trained with truncated BPTT, in chunks of {log.truncate}. To see "
            f"the gradients that training used, give inspect --truncate {log.truncate}."
        )
    return found


def _looks_untrained(model: Seq2Seq) -> bool:
    """The largest weights start at the very edge of their range, so training soon moves one out."""
    layers = model.params.tree.recurrent
    weights = [linear.weight for layer in layers for linear in (layer.ih, layer.hh)]
    return all(abs(weight).max() <= INITIAL_RANGE for weight in weights)


def _unknown_tokens(side: str, sentence: Sentence | None, vocabulary: Vocabulary) -> list[str]:
    if not isinstance(sentence, str):
        return []
    tokens = zip(vocabulary.split(sentence), vocabulary.encode(sentence), strict=True)
    unknown = dict.fromkeys(f"“{token}”" for token, k in tokens if k == UNK)
    if not unknown:
        return []
    return [f"The {side} vocabulary does not have {', '.join(unknown)}, so <unk> stands there."]
