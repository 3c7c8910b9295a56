"""Settings that a library would run as code, cut down to what cannot."""

import ast
import re
import shlex
from typing import Any

_TORCHRUN = (
    *("nproc-per-node", "nnodes", "node-rank", "master-addr", "master-port", "local-addr"),
    *("rdzv-backend", "rdzv-endpoint", "rdzv-id", "rdzv-conf", "max-restarts", "monitor-interval"),
)
_PLAIN = (ast.Expression, ast.Compare, ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Name, ast.Constant)
_PLAIN_PARTS = (ast.List, ast.Tuple, ast.Load, ast.cmpop, ast.boolop, ast.unaryop)
_OPERATORS = (ast.BitAnd, ast.BitOr, ast.Add, ast.Sub, ast.Div)


def torchrun_options(text: str) -> str:
    """Any other word could name a program for it to start."""
    words = iter(shlex.split(text))
    for word in words:
        name, joined, _ = word.partition("=")
        if name.replace("_", "-").removeprefix("--") not in _TORCHRUN or not name.startswith("--"):
            raise ValueError(f"expected options among --{', --'.join(_TORCHRUN)}, found `{word}`.")
        if not joined and next(words, "-").startswith("-"):
            raise ValueError(f"expected a value after `{word}`.")
    return text


def inert_kwargs(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Great Expectations hands a row condition to pandas, which calls any method in it."""
    parsed = str(kwargs.get("condition_parser")).startswith("great_expectations")
    for key, value in kwargs.items():
        if isinstance(value, str) and (
            key == "pass_through_filter" or (key == "row_condition" and not parsed)
        ):
            _require_comparison(value)
        for own in value if isinstance(value, list) else [value]:
            if isinstance(own, dict):
                inert_kwargs(own)
    return kwargs


def _require_comparison(condition: str) -> None:
    bare = re.sub(
        r"""("[^"\\]*"|'[^'\\]*')|`[\w :.()/-]+`""", lambda own: own[1] or "column", condition
    )
    bare = re.sub(r"\.(?:isnull|notnull|isna|notna)\(\)", "", bare)
    try:
        nodes = list(ast.walk(ast.parse(bare.strip(), mode="eval")))
    except SyntaxError:
        nodes = []
    if (
        not nodes
        or "#" in re.sub(r"""(["']).*?\1""", "", bare)
        or not all(isinstance(own, (*_PLAIN, *_PLAIN_PARTS, *_OPERATORS)) for own in nodes)
    ):
        raise ValueError(
            f'expected a row condition of columns, values and comparisons, such as `sex == "f" and '
            f"age > 50`, found `{condition}`. A suite may not call functions."
        )
