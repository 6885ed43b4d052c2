"""Plots of a study, on synthetic results."""

import functools

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import theory
from jaxrobust import plot, study
from tests.study.analysis.synthetic import add_metric, build_grid_results, build_results

INF, NAN = np.inf, np.nan


@pytest.fixture
def results():
    return build_grid_results()


def get_lines(ax):
    return {line.get_label(): line for line in ax.lines}


def get_axes_coordinates(line):
    """Render the figure, and return the points of `line` as fractions of its axes."""
    line.figure.canvas.draw()
    return (line.get_transform() - line.axes.transAxes).transform(line.get_xydata())


def test_error_draws_means_bands_and_bounds_on_the_given_axes(results):
    _, ax = plt.subplots()
    assert plot.error(results, "eps", bound=theory.minimax_rate, ax=ax, n=100) is ax
    lines = get_lines(ax)
    assert list(lines) == ["mean", "median", "minimax rate"]
    assert_allclose(lines["minimax rate"].get_ydata(), [0.05, 0.06, 0.09])
    summary = study.summarise(results.sel(estimator="mean", n=100, p=5)).sortby("eps")
    assert_allclose(lines["mean"].get_ydata(), summary["mean"])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.sort([*summary["mean_low"], *summary["mean_high"]]))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("contamination ε", "mean squared error")
    alone = plot.error(results, "n", quantile=0.9, eps=0.1, estimator="median")
    assert alone.lines[0].get_color() == lines["median"].get_color() != lines["mean"].get_color()
    with pytest.raises(ValueError, match="also varies n.*n=100"):
        plot.error(results, "eps")


def test_error_draws_a_line_for_each_value_of_another_axis(results):
    ax = plot.error(results, "n", lines="eps", estimator="mean")
    assert list(get_lines(ax)) == ["ε = 0.2", "ε = 0", "ε = 0.1"]
    assert_allclose(ax.lines[1].get_ydata(), results["squared_error"][0, :, 0, 1].mean("seed"))
    with pytest.raises(ValueError, match="varies with eps"):
        plot.error(results, "n", lines="eps", estimator="mean", bound=theory.minimax_rate)


def test_error_draws_every_bound(results):
    ax = plot.error(results, "eps", n=100, bound={str(level): level for level in range(1, 8)})
    assert [line.get_ydata()[0] for line in ax.lines[2:]] == list(range(1, 8))


def test_error_shows_an_infinite_mean_on_the_top_edge(results):
    results["squared_error"][1, 0, 0, 0, 0] = NAN
    marker = get_lines(plot.error(results, "eps", n=100))["median: 1 failed (∞)"]
    assert_array_equal(marker.get_xdata(), [0.2])
    assert 0.9 < get_axes_coordinates(marker)[0, 1] <= 1
    cross = get_lines(plot.error(results, "eps", n=100, quantile=0.5))["median: 1 failed"]
    assert 0 < cross.get_ydata().item() < INF


@pytest.mark.parametrize(
    ("declaration", "label", "height"),
    [
        ({"higher_is_better": True}, "mean: 1 failed (−∞)", 0),
        ({}, "mean: 1 failed (undefined)", 1),
    ],
)
def test_error_shows_the_failures_of_other_metrics(declaration, label, height):
    results = build_results([[[1, 1, 1], [1, 1, NAN]]], {"eps": [0.0, 0.1]})
    results = add_metric(results, [[[2, 3, 4], [2, 3, 9]]], **declaration)
    marker = get_lines(plot.error(results, "eps", metric="score"))[label]
    assert get_axes_coordinates(marker)[0, 1] == pytest.approx(height, abs=1e-9)


def test_infinite_mean_is_drawn_above_every_finite_one():
    errors = np.array([1, 2, 3, 4, 5, INF]).reshape(6, 1, 1)
    results = build_results(errors, {"eps": [0.1]}, estimators="abcdef")
    for ax in (plot.error(results, "eps"), plot.cost(results)):
        lines = get_lines(ax)
        infinite, finite = (get_axes_coordinates(lines[k])[0, 1] for k in ("f: 1 failed (∞)", "e"))
        assert infinite > finite


def test_error_shows_a_zero_mean_on_the_bottom_edge_of_a_log_scale():
    results = build_results([[[0.0] * 3, [1.0] * 3]], {"eps": [0.0, 0.1]})
    marker = get_lines(plot.error(results, "eps"))["mean (≤ 0)"]
    assert get_axes_coordinates(marker)[0, 1] == pytest.approx(0, abs=1e-9)


def test_open_interval_fills_the_axes_without_changing_their_limits():
    results = build_results(np.arange(1.0, 11).reshape(1, 2, 5), {"eps": [0.0, 0.1]})
    ax = plot.error(results, "eps", quantile=0.95)
    assert ax.get_ylim()[1] < 20 < ax.collections[0].get_paths()[0].vertices[:, 1].max()


@pytest.mark.parametrize(
    "draw",
    [
        lambda results: plot.error(results, "eps", n=1),
        lambda results: plot.panels(results, "eps", "n").axes[0],
        lambda results: plot.heatmap(results, "eps", "n", estimator="mean"),
        lambda results: plot.tail(results, n=1, eps=0.1),
        lambda results: plot.cost(results, n=1, eps=0.1),
    ],
)
def test_plot_of_only_failures_renders_and_reports_them(draw):
    ax = draw(build_results(np.full((1, 1, 2, 3), NAN), {"n": [1], "eps": [0.0, 0.1]}))
    ax.figure.canvas.draw()
    texts = [*get_lines(ax), *(text.get_text() for text in ax.texts)]
    assert any("failed" in text or text == "∞*" for text in texts)


@pytest.mark.parametrize(("name", "scale"), [("error", "linear"), ("auc", "log")])
def test_scale_follows_the_declaration_and_not_the_name(results, name, scale):
    results = add_metric(results, results["squared_error"], name, scale=scale).sel(n=100)
    assert plot.error(results, "eps", metric=name).get_yscale() == scale
    assert plot.tail(results, metric=name, eps=0.1).get_xscale() == scale
    assert plot.cost(results, metric=name, eps=0.1).get_yscale() == scale


def test_heatmap_shows_means_and_marks_an_infinite_one(results):
    expected = results["squared_error"][0, :, 0].sortby("eps").mean("seed")
    assert_allclose(
        plot.heatmap(results, "eps", "n", estimator="mean").images[0].get_array(), expected
    )
    bound = xr.DataArray([3.0, 2.0, 1.0], {"eps": [0.2, 0.1, 0.0]})
    ratios = plot.heatmap(results, "eps", "n", estimator="mean", bound=bound).images[0].get_array()
    assert_allclose(ratios, expected / [1, 2, 3])
    results["squared_error"][0, 1, 0, 0, 0] = NAN
    ax = plot.heatmap(results, "eps", "n", estimator="mean")
    assert ax.texts[-1].get_text() == "∞*"
    assert [patch.get_xy() for patch in ax.patches] == [(1.5, 0.5)]


def test_tail_is_the_empirical_survival_function(results):
    bound = functools.partial(theory.ellipsoid_rate, delta=0.05)
    curve = plot.tail(results, bound=bound, n=100, eps=0.0).lines[0]
    assert_allclose(curve.get_xdata(), np.sort(results["squared_error"][0, 0, 0, 1]))
    assert_allclose(curve.get_ydata()[[0, -1]], [1, 1 / 200])


def test_tail_counts_failures_as_worst_and_omits_undefined_values():
    results, recall = build_results([[1, 2, 3, NAN]]), [[0.5, 0.75, NAN, 1]]
    curve, marker = plot.tail(results).lines
    assert_allclose(curve.get_xydata(), [[1, 1], [2, 0.75], [3, 0.5], [3, 0.25]])
    assert (curve.get_label(), marker.get_ydata()[0]) == ("mean: 1 failed", 0.25)
    declared = add_metric(results, recall, higher_is_better=True, value_range=(0, 1))
    (curve,) = plot.tail(declared, metric="score").lines
    assert_allclose(curve.get_xydata(), [[0, 1], [0.5, 2 / 3], [0.75, 1 / 3]])
    lowest, highest, _ = plot.tail(add_metric(results, recall), metric="score").lines
    assert_allclose([lowest.get_ydata()[0], highest.get_ydata()[0]], [2 / 3, 1])


def test_cost_draws_each_estimator_at_its_time_and_error(results):
    results["seconds"] = results["computed"] * xr.DataArray([1e-3, 2.0], dims="estimator")
    points = [line.get_xydata()[0] for line in plot.cost(results, n=100, eps=0.2).lines]
    errors = results["squared_error"][:, 0, 0, 0].mean("seed")
    assert_allclose(points, np.column_stack([[1e-3, 2.0], errors]))
    results["squared_error"][0, 0, 0, 0, 0] = INF
    marker = get_lines(plot.cost(results, n=100, eps=0.2))["mean: 1 failed (∞)"]
    x, y = get_axes_coordinates(marker)[0]
    assert 0 < x < 0.5 and y == pytest.approx(1)


def test_panels_and_lines_accept_a_paired_axis_with_repeated_values():
    errors = np.arange(1.0, 5).reshape(1, 2, 2, 1)
    results = build_results(errors, {"n": [10, 20], "eps": [0.0, 0.1]})
    results = results.assign_coords(p=("n", [5, 5]))
    panel_lines = [ax.lines[0] for ax in plot.panels(results, "eps", "p").axes]
    for lines in (panel_lines, plot.error(results, "eps", lines="p").lines):
        assert_allclose([line.get_ydata() for line in lines], [[1, 2], [3, 4]])


def test_error_accepts_a_worst_case(results):
    ax = plot.error(study.worst_case(results, "eps"), "n")
    expected = results["squared_error"].mean("seed").max("eps").squeeze()
    assert_allclose([line.get_ydata() for line in ax.lines], expected)


@pytest.mark.parametrize(
    "name", ["mean", "q50", "ratio", "bound", "num_failed", "x", "metric", "quantile", "lines"]
)
def test_axis_named_like_a_statistic_or_keyword_can_be_plotted(name):
    errors = np.arange(1.0, 5).reshape(1, 2, 2, 1)
    results = build_results(errors, {name: [0.25, 0.5], "eps": [0.0, 0.1]})
    ax = plot.error(results, name, quantile=0.5, eps=0.1)
    assert_allclose(ax.lines[0].get_xydata(), [[0.25, 2], [0.5, 4]])
    assert_allclose(plot.heatmap(results, "eps", name).images[0].get_array(), errors[0, ..., 0])
    assert_allclose(plot.panels(results, "eps", name).axes[1].lines[0].get_ydata(), [3, 4])
    assert_allclose(plot.cost(study.select(results, {name: 0.5}), eps=0.1).lines[0].get_ydata(), 4)


@pytest.mark.parametrize("name", ["x", "metric", "quantile", "lines", "bound", "confidence", "ax"])
def test_selection_by_an_ambiguous_keyword_names_the_fix(name):
    results = build_results(np.ones((1, 2, 2, 1)), {name: [0.25, 0.5], "eps": [0.0, 0.1]})
    with pytest.raises(ValueError, match=rf"ambiguous.*study.select\(results, {{'{name}': 0.5}}"):
        plot.error(results, "eps", **{name: 0.5})
