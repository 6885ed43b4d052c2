"""Names reach plots as typed."""

from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import RendererAgg

from jaxrobust import plot
from tests.study.analysis.synthetic import add_metric, build_results

NAME = r"_US$ 5 #2 vs US$ 6 a_b\$"
AXIS, METRIC, BOUND = "_$axis#$", "_$metric#$", "_$bound#$"


@pytest.fixture
def render_texts(monkeypatch):
    """Return a function that renders a figure, and lists the strings passed to the renderer."""
    texts, draw_text = [], RendererAgg.draw_text

    def record_text(self, gc, x, y, text, prop, angle, ismath=False, mtext=None):
        texts.append((text.replace("\u200b", ""), ismath))
        draw_text(self, gc, x, y, text, prop, angle, ismath, mtext)

    def render(artist):
        artist.figure.canvas.draw()
        return texts

    monkeypatch.setattr(RendererAgg, "draw_text", record_text)
    return render


@pytest.fixture
def results():
    errors = np.arange(1.0, 7).reshape(1, 2, 1, 3)
    results = build_results(errors, {AXIS: [NAME, "other"], "eps": [0.1]}, estimators=[NAME])
    return add_metric(results, errors, METRIC)


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (
            lambda results: plot.error(results, AXIS, metric=METRIC, bound={BOUND: 1.0}),
            [NAME, NAME, AXIS, f"mean {METRIC}", BOUND],
        ),
        (lambda results: plot.error(results, "eps", lines=AXIS), [f"{AXIS} = {NAME}", NAME]),
        (lambda results: plot.panels(results, "eps", AXIS), [f"{AXIS} = {NAME}", NAME]),
        (
            lambda results: plot.heatmap(results, AXIS, "eps", metric=METRIC),
            [NAME, NAME, AXIS, f"mean {METRIC}"],
        ),
        (
            lambda results: plot.tail(results, metric=METRIC, bound={BOUND: 1.0}, **{AXIS: NAME}),
            [NAME, METRIC, BOUND],
        ),
        (lambda results: plot.cost(results, metric=METRIC, **{AXIS: NAME}), [NAME]),
        (
            lambda _: plot.curves([BOUND], {NAME: [1]}, xlabel=AXIS, title=METRIC),
            [NAME, AXIS, METRIC, BOUND],
        ),
        (
            lambda _: plot.outlier_scores(
                SimpleNamespace(outlier_score=[1.0]), names=[NAME], num_named=1
            ),
            [NAME],
        ),
    ],
    ids=["error", "lines", "panels", "heatmap", "tail", "cost", "curves", "outlier_scores"],
)
def test_names_are_rendered_as_typed(draw, expected, results, render_texts):
    texts = render_texts(draw(results))
    for text in expected:
        assert texts.count((text, False)) >= expected.count(text), text


@pytest.mark.parametrize(
    ("name", "source"),
    [(r"\(\alpha_1\) at $5", r"$\alpha_1$ at \$5"), (r"C:\\(x^2\)", r"C:\$x^2$")],
)
def test_delimited_mathematics_is_rendered_as_mathematics(name, source, render_texts):
    assert (source, True) in render_texts(plot.curves([0], {name: [1]}))


def test_escaping_follows_the_text_settings_of_matplotlib():
    with matplotlib.rc_context({"text.usetex": True}):
        assert plot.escape_text(r"a_b 5% \(x_1\)") == r"a\_b 5\% $x_1$"
    with matplotlib.rc_context({"text.parse_math": False}):
        assert plot.escape_text("US$ 5") == "US$ 5"
