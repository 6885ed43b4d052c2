"""`least_squares`."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxrobust as rb
from jaxrobust.sklearn import RobustRegressor


def draw_sample(n=50):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3)) * [1e-6, 1, 1e6] + [0, 2000, 0]
    return x, x @ [1e6, 2, 3e-6] + rng.normal(size=n)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_fit_equals_statsmodels_on_complete_rows(fit_intercept):
    x, y = draw_sample()
    x[3, 0], y[0], y[9] = np.nan, np.inf, 1e4
    is_complete, unit = np.isfinite(x).all(axis=1) & np.isfinite(y), np.array([1e-6, 1, 1e6])
    design = sm.add_constant(x / unit, prepend=False) if fit_intercept else x / unit
    expected = sm.OLS(y[is_complete], design[is_complete]).fit()
    fit = rb.least_squares(x, y, fit_intercept=fit_intercept)
    assert_allclose(fit.coef * unit, expected.params[:3], rtol=1e-8)
    assert_allclose(fit.predict(x[is_complete]), expected.fittedvalues, rtol=1e-8)
    assert_allclose(fit.scale, expected.scale**0.5)
    assert fit.converged
    assert set(np.argsort(fit.outlier_score)[-3:]) == {0, 3, 9}


def test_rank_deficient_design_gives_minimum_norm_solution():
    t = np.arange(50.0) / 7
    x = np.column_stack([t, t, np.full(50, 0.1)])
    fits = jax.vmap(rb.least_squares, (None, 0))(x, np.stack([1 + 4 * t, -2 * t]))
    assert_allclose(fits.coef, [[2, 2, 0], [-1, -1, 0]], atol=1e-4)
    assert_allclose(fits.intercept, [1, 0], atol=1e-4)


@pytest.mark.parametrize("fit", [rb.least_squares, rb.spearman, RobustRegressor().fit])
def test_permuted_row_labels_raise_value_error(fit):
    x, y = draw_sample()
    with pytest.raises(ValueError, match=r"y\.loc\[x\.index\]"):
        fit(pd.DataFrame(x), pd.Series(y).sort_values())


def test_disjoint_row_labels_are_paired_by_position():
    x, y = draw_sample()
    fit = rb.least_squares(pd.DataFrame(x), pd.Series(y, index=100 + np.arange(len(y))))
    assert_allclose(fit.coef, rb.least_squares(x, y).coef)


def test_jacobian_in_y_equals_pseudo_inverse():
    x, y = np.random.default_rng(0).normal(size=(2, 9, 2))
    jacobian = jax.jit(jax.jacfwd(lambda y: rb.least_squares(x, y).coef))(y[:, 0])
    assert_allclose(jacobian, np.linalg.pinv(x - x.mean(axis=0)), atol=1e-5)
