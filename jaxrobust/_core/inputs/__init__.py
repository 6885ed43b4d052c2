"""The input module, through which every entry point reads the user's containers."""

from jaxrobust._core.inputs.alignment import (
    align_option,
    check_observation_labels,
    read_aligned_arrays,
)
from jaxrobust._core.inputs.arrays import (
    LabeledArray,
    is_float_array,
    is_numpy_float64,
    read_array,
    to_float_array,
)
from jaxrobust._core.inputs.categories import read_categories, to_category_array
from jaxrobust._core.inputs.frames import get_axis_labels, has_row_labels, materialize
from jaxrobust._core.inputs.labels import check_row_labels, select_fitted_columns
from jaxrobust._core.inputs.precision import (
    check_downcast,
    check_not_subnormal,
    convert_traced_integers,
    has_wide_integers,
)
from jaxrobust._core.inputs.scalars import to_scalar_list

__all__ = [
    "LabeledArray",
    "align_option",
    "check_downcast",
    "check_not_subnormal",
    "check_observation_labels",
    "check_row_labels",
    "convert_traced_integers",
    "get_axis_labels",
    "has_row_labels",
    "has_wide_integers",
    "is_float_array",
    "is_numpy_float64",
    "materialize",
    "read_aligned_arrays",
    "read_array",
    "read_categories",
    "select_fitted_columns",
    "to_category_array",
    "to_float_array",
    "to_scalar_list",
]
