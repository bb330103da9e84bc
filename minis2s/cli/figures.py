"""`--plot FILE`. Whatever can be wrong with it is found before the work starts."""

from pathlib import Path
from typing import TYPE_CHECKING

from minis2s.atomic import replacing
from minis2s.cli.common import Parser
from minis2s.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf")


def add_plot(parser: Parser, what: str) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help=f"draw {what} (png, svg or pdf)")


def new_figure(path: Path | None) -> "Figure | None":
    if path is None:
        return None
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--plot {path}: the name must end in one of {', '.join(FORMATS)}")
    if not path.parent.is_dir():
        raise InputError(f"--plot {path}: there is no folder {path.parent}")
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError('--plot needs matplotlib: in the clone, pip install ".[plot]"') from None
    return Figure(layout="constrained", dpi=110)


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as staged:
        figure.savefig(staged)
