"""Escaping of names for matplotlib."""

from typing import Any

import matplotlib

from jaxrobust.study.analysis.latex import MATH_SPAN, escape_latex, format_label

ZERO_WIDTH_SPACE = "\u200b"


def escape_text(value: Any) -> str:
    r"""Return a string that matplotlib draws as `value` was typed, in any label, title or legend.

    A `$` is a dollar sign, and a leading underscore does not hide a legend entry. As in
    `study.to_latex`, `\(...\)` encloses mathematics.

    Examples:
        >>> from jaxrobust import plot
        >>> print(plot.escape_text(r"US$ 5, \(\alpha = 0.1\)"))
        US\$ 5, $\alpha = 0.1$
    """
    text = format_label(value)
    if matplotlib.rcParams["text.usetex"]:
        return escape_latex(text)
    if text.startswith("_"):
        text = ZERO_WIDTH_SPACE + text
    if not matplotlib.rcParams["text.parse_math"]:
        return text
    parts = MATH_SPAN.split(text)
    for i, part in enumerate(parts):
        parts[i] = f"${part}$" if i % 2 else part.replace("$", r"\$")
        # A trailing backslash would escape the dollar sign that opens the mathematics.
        if part.endswith("\\") and i % 2 == 0 and i + 1 < len(parts):
            parts[i] += ZERO_WIDTH_SPACE
    return "".join(parts)
