"""A study's figures. An agent has its own line and marker as well as its own colour, so that they read in grey."""

import io
import itertools
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from se_runs.studies.study import RANDOM
from se_runs.studies.tables import Tables

# From Okabe and Ito's palette, dark and light in turn.
_COLOURS = "#0b3c8c", "#e69f00", "#007a58", "#cc79a7", "#000000", "#56b4e9", "#b34700"
_LINES, _MARKERS = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1))), "os^Dv*PX"
_STYLE: Any = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "se",
}


class Picture(NamedTuple):
    env: str | None
    name: str
    caption: str
    svg: bytes
    pdf: bytes


def pictures_of(tables: Tables, agents: Sequence[str]) -> Iterator[Picture]:
    looks = zip(agents, *map(itertools.cycle, (_COLOURS, _LINES, _MARKERS)), strict=False)
    styles = {name: {"color": colour, "linestyle": line, "marker": marker} for name, colour, line, marker in looks}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # The page has the browser's fonts.
        pictures = []
        for (env, curves), along in itertools.product(tables.curves.groupby("env", sort=False), ("steps", "seconds")):
            summary = tables.summary[tables.summary["env"] == env].set_index("agent")
            axes, score = _axes(env), summary["score"].iloc[0]
            _draw_curves(axes, curves, summary, along, styles)
            pictures.append(_finished(axes, env, along, f"{env}: {score} against {along}"))
        if len(tables.profiles):
            axes = _axes("Performance profile")
            for name, rows in tables.profiles.groupby("agent", sort=False):
                _draw_line(axes, rows, "threshold", "share", name, styles[name])
            axes.set(xlabel="normalised final score", ylabel="share of runs above it", ylim=(-0.03, 1.03))
            pictures.append(_finished(axes, None, "profile", "The share of runs above each normalised final score"))
    yield from pictures


def _axes(title: str) -> Axes:
    axes = Figure(figsize=(4.6, 3.2)).subplots()
    axes.set_title(textwrap.fill(title, 44))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _draw_curves(axes: Axes, curves: pd.DataFrame, summary: pd.DataFrame, along: str, styles: dict[str, Any]) -> None:
    for name, rows in curves.groupby("agent", sort=False):
        is_timed = rows["seconds"] > rows["seconds"].iloc[0]
        if name != RANDOM:
            label = f"{name} ({failed} failed)" if (failed := summary["failed"][name]) else name
            _draw_line(axes, rows if along == "steps" else rows[is_timed], along, "iqm", label, styles[name])
        elif summary["score"][name] == "return":
            axes.axhline(summary["area_mean"][name], color="0.55", linewidth=0.8, label=RANDOM)
    if pd.notna(target := summary["target"].iloc[0]):
        axes.axhline(target, color="0.2", linewidth=0.8, linestyle=(0, (1, 3)), label="target")
    if along == "seconds" and (curves["seconds"][curves["agent"] != RANDOM] > 0).any():
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if along == "steps" else "{x:g}")
    axes.set(xlabel="environment steps" if along == "steps" else "seconds of training", ylabel=summary["score"].iloc[0])


def _draw_line(axes: Axes, rows: pd.DataFrame, x: str, y: str, label: str, style: dict[str, Any]) -> None:
    axes.plot(rows[x], rows[y], label=label, markevery=max(len(rows) // 7, 1), markersize=5, linewidth=1.6, **style)
    axes.fill_between(rows[x], rows["low"], rows["high"], color=style["color"], alpha=0.15, linewidth=0)


def _finished(axes: Axes, env: str | None, name: str, caption: str) -> Picture:
    # Given outright, since a label that starts with an underscore would be left out.
    labels = [textwrap.fill(str(line.get_label()), 44) for line in axes.lines]
    n_columns = 2 if max(map(len, labels), default=0) <= 22 else 1
    axes.legend(
        axes.lines,
        labels,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.18),
        ncols=n_columns,
        frameon=False,
        handlelength=3,
    )
    files = io.BytesIO(), io.BytesIO()
    for file, kind, dates in zip(files, ("svg", "pdf"), ("Date", "CreationDate"), strict=True):
        axes.figure.savefig(file, format=kind, bbox_inches="tight", metadata={dates: None})  # type: ignore[union-attr]
    return Picture(env, name, caption, files[0].getvalue(), files[1].getvalue())
