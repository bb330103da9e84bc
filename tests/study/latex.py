"""Evaluate the derivation's LaTeX. This reads the notation of its table, and no more."""

import ast
import itertools
import re
from functools import reduce

import numpy as np

FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "log", "tanh", "sqrt", "hstack")},
    "sigma": lambda z: 1 / (1 + np.exp(-z)),
    "diag": lambda row: np.diag(row.ravel()),
    "norm2": lambda x: np.linalg.norm(x, 2),
    "prod": lambda factors: reduce(np.multiply, factors, 1),
    "chain": lambda J, first, last: reduce(np.matmul, [J[k] for k in range(first, last - 1, -1)]),
}
SPELLINGS = [
    (r"\^\{\\text\{([\w ]+)\}\}", lambda found: "_" + found[1].replace(" ", "_")),
    (r"\\text\{(\w+)\}", r"\1"),
    (r"\\(sum|prod)_(?:(\w)|\{(\w) : (.+?)\})", r"«\1;\2\3;\4»"),
    (r"_(?:([ts])\b|\{([tT]?[-+]1)\})", r"[\1\2]"),
    (r"_\{(\w+)\}", r"_\1"),
    (r"J\[(.+?)\] \\cdots J\[(.+?)\]", r"chain(J, \1, \2)"),
    (r"\\lVert (.+?) \\rVert", r"norm2(\1)"),
    (r"\\big\[(.+)\\big\]", r"hstack([\1])"),
    (r"\^\\top", ".T"),
    (r"\^(?:(\d)|\{(.+?)\})", r"**(\1\2)"),
    (r"\\sqrt\{([^{}]+)\}", r"sqrt(\1)"),
    (r"\\frac\{([^{}]+)\}\{([^{}]+)\}", r"((\1) / (\2))"),
    (r"\\odot|\\cdot", "*"),
    (r"\\,", " @ "),
    (r"\\gt", ">"),
    (r"\\lt", "<"),
    (r"\\le", "<="),
    (r" = ", " == "),
    (r"\\Big|\\", ""),
]


def numbered_equations(text):
    """(number, LaTeX) for each line that ends in a number."""
    lines = re.findall(r"^(.+) (?:&&|\\qquad) \((\d+\.\d+)\)(?: \\\\)?$", text, re.MULTILINE)
    return [(number, latex.replace("&", "")) for latex, number in lines]


def to_python(latex):
    for pattern, replacement in SPELLINGS:
        latex = re.sub(pattern, replacement, latex)
    while sums := list(re.finditer(r"«(\w+);(\w);(.*?)»", latex)):
        # A sum reaches to the end of the line, or of the bracket that it stands in.
        name, index, condition = sums[-1].groups()
        before, rest = latex[: sums[-1].start()], latex[sums[-1].end() :] + ")"
        depths = itertools.accumulate((sign == "(") - (sign == ")") for sign in rest)
        end = list(depths).index(-1)
        loop = f"for {index} in each[{index!r}] if {condition or True}"
        latex = f"{before}{name}({rest[:end]} {loop}){rest[end:-1]}"
    return latex


def evaluate(latex, values):
    """Yield both sides, for every value that `values["each"]` gives the free indices."""
    tree = ast.parse(to_python(latex), mode="eval").body
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    summed = {node.target.id for node in ast.walk(tree) if isinstance(node, ast.comprehension)}
    free = {index: own for index, own in values.get("each", {}).items() if index in names - summed}
    sides = [ast.unparse(side) for side in (tree.left, *tree.comparators)]
    for chosen in itertools.product(*free.values()):
        scope = FUNCTIONS | values | dict(zip(free, chosen, strict=True))
        found = [eval(side, scope) for side in sides]
        yield [np.hstack(side) if isinstance(side, tuple) else side for side in found]
