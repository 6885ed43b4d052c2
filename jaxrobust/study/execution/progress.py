"""A study's progress bars, which only the first host shows."""

from collections.abc import Iterable, Sequence

from tqdm import tqdm

from jaxrobust.study.execution.devices import is_first_host

# Checks that take less time than this show no bar.
CHECK_DELAY_SECONDS = 2


def track_checks[T](cells: Sequence[T], description: str, is_shown: bool) -> Iterable[T]:
    is_hidden = not (is_shown and is_first_host())
    return tqdm(cells, description, unit=" cells", delay=CHECK_DELAY_SECONDS, disable=is_hidden)


def track_fits(total: int, is_shown: bool) -> tqdm:
    is_hidden = not (is_shown and is_first_host())
    return tqdm(total=total, desc="compiling", unit=" fits", unit_scale=True, disable=is_hidden)
