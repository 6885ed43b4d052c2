"""The colours and labels that the plots of `verify` have in common."""

from matplotlib.axes import Axes

from jaxrobust.plot.styles import thin_log_ticks
from jaxrobust.plot.text import escape_text

BOUND_COLOR = "#D55E00"
MEASUREMENT_COLOR = "#0072B2"


def label_axes(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """Set the axis labels as plain text, and add the legend."""
    ax.set(xlabel=escape_text(xlabel), ylabel=escape_text(ylabel))
    ax.legend(fontsize="x-small")
    thin_log_ticks(ax)
    return ax
