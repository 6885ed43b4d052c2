"""The base classes of the results of `verify`."""

from typing import Literal

import pandas as pd

type Verdict = Literal["holds", "violated", "vacuous"]

MAX_PRINTED_ROWS = 30


class Result:
    """A result that prints as a short report."""

    def __repr__(self) -> str:
        return str(self)


class Check(Result):
    """A result with a `verdict`. It is true only if that is "holds", so `assert check` works."""

    verdict: Verdict

    def __bool__(self) -> bool:
        return self.verdict == "holds"

    def assert_holds(self) -> None:
        """Raise an AssertionError with the whole report, which pytest's `assert` would truncate."""
        __tracebackhide__ = True  # noqa: F841
        if not self:
            raise AssertionError(str(self))


def format_table(table: pd.DataFrame) -> str:
    return table.to_string(index=False, float_format="{:.4g}".format, max_rows=MAX_PRINTED_ROWS)
