"""Writes the outcomes of claim groups as an HTML page with plots."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from matplotlib.figure import Figure

from jaxrobust.plot.text import escape_text
from jaxrobust.verify.claims.group import ClaimGroup
from jaxrobust.verify.claims.outcome import UNEXPECTED, Outcome

MAX_PANEL_COLUMNS = 3
PANEL_WIDTH_INCHES, PANEL_HEIGHT_INCHES = 4.2, 3.5
PLOT_DPI = 100
MAX_TITLE_LINE_LENGTH = 48
# The column headings, and the attribute of `Outcome` in each column.
TABLE_COLUMNS = {
    "claim": "claim",
    "kind": "kind",
    "prediction": "prediction",
    "measurement": "measurement",
    "verdict": "verdict_label",
}
STYLESHEET = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; width: 100% }
td, th { border-bottom: 1px solid #ddd; padding: .3em .6em; text-align: left; vertical-align: top }
img { max-width: 100% }
.control { color: #666 }
.finding { background: #fff3d6 }
.UNEXPECTED { background: #fcc; font-weight: bold }
"""
INTRODUCTION = """
<p>A <b>claim</b> is expected to hold. A <b>control</b> is a wrong estimator or statement that the
same check must reject. A <b>finding</b> is a statement of the sources that does not hold as
printed, or that is vacuous. The sources are Zouhir and Durand (2022), <i>Introduction to robust
estimation</i>, and Dalalyan (2018), <i>Robust estimation of a mean in a multivariate Gaussian
model: Part 2</i>.</p>
"""


def write_html_report(
    outcomes_by_group: Mapping[ClaimGroup, Sequence[Outcome]], summary: str, output_directory: Path
) -> None:
    """Write report.html, and a PNG file for each group that has plots."""
    all_outcomes = [outcome for outcomes in outcomes_by_group.values() for outcome in outcomes]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>jaxrobust verify</title>',
        f"<style>{STYLESHEET}</style><h1>The sources' claims, checked</h1>",
        f"<p>{html.escape(summary)}</p>{INTRODUCTION}",
    ]
    for title, status in (("Unexpected verdicts", UNEXPECTED), ("Findings", "finding")):
        if selected := [outcome for outcome in all_outcomes if outcome.status == status]:
            parts.append(f"<h2>{title}</h2>{_render_table(selected)}")
    for group, outcomes in outcomes_by_group.items():
        parts.append(f'<h2 id="{html.escape(group.name)}">{html.escape(group.title)}</h2>')
        parts.append(_render_table(outcomes))
        if figure := _draw_figure(outcomes):
            file_name = f"{group.name}.png"
            figure.savefig(output_directory / file_name, dpi=PLOT_DPI)
            parts.append(f'<img src="{quote(file_name)}" alt="Plots for the claims above">')
    (output_directory / "report.html").write_text("\n".join([*parts, "</html>"]), encoding="utf-8")


def _render_table(outcomes: Sequence[Outcome]) -> str:
    rows = ["".join(f"<th>{heading}</th>" for heading in TABLE_COLUMNS)]
    for outcome in outcomes:
        texts = [html.escape(getattr(outcome, name)) for name in TABLE_COLUMNS.values()]
        rows.append("".join(f'<td class="{outcome.status}">{text}</td>' for text in texts))
    return "<table>" + "\n".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _draw_figure(outcomes: Sequence[Outcome]) -> Figure | None:
    """Return a figure with a panel for each distinct plot of a claim or a finding, or None."""
    panels = {}
    for outcome in outcomes:
        if outcome.plot and outcome.verdict != "vacuous" and outcome.status != "control":
            panels.setdefault(outcome.plot, outcome)
    if not panels:
        return None
    num_columns = min(len(panels), MAX_PANEL_COLUMNS)
    num_rows = -(-len(panels) // num_columns)
    size = (PANEL_WIDTH_INCHES * num_columns, PANEL_HEIGHT_INCHES * num_rows)
    figure = Figure(figsize=size, layout="constrained")
    for index, (draw_plot, outcome) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(num_rows, num_columns, index)
        draw_plot(ax)
        title = textwrap.fill(f"{outcome.claim}: {outcome.verdict_label}", MAX_TITLE_LINE_LENGTH)
        ax.set_title(escape_text(title), fontsize="small")
    return figure
