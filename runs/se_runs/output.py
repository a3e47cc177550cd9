"""How commands write their results."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

Json = Annotated[bool, typer.Option("--json", help="Write one JSON object to standard output.")]


@contextlib.contextmanager
def output_kept_clean() -> Iterator[None]:
    """Whatever an environment prints, from Python or from C, goes to standard error."""
    standard_output = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(standard_output, 1)
        os.close(standard_output)


def report(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
        return
    for name, value in summary.items():
        if isinstance(value, dict):
            for key, figure in value.items():
                print(f"{name:<20}{key}: {figure:.5g}")
        elif value is not None and not isinstance(value, list):
            print(f"{name.replace('_', ' '):<20}{f'{value:.5g}' if isinstance(value, float) else value}")


def records_of(table: Any, decimals: int = 10) -> list[dict[str, Any]]:
    """A data frame's rows for JSON, which has null for NaN."""
    return json.loads(table.to_json(orient="records", double_precision=decimals))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    # A file or pipe has no width to fit.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(table)
