import itertools

import pytest

from jaxrobust.study.execution.programs import CellPrograms
from jaxrobust.study.storage import store


@pytest.fixture
def executed_programs(monkeypatch):
    """The programs of each chunk that the test's studies run."""
    programs, run_chunk = [], CellPrograms.run_chunk

    def record_chunk(self, *arguments):
        programs.append(self)
        return run_chunk(self, *arguments)

    monkeypatch.setattr(CellPrograms, "run_chunk", record_chunk)
    return programs


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of fits in each batch that the test's studies store."""
    sizes, append_batch = [], store.Store.append_batch

    def record_batch(self, batch):
        sizes.append(len(batch.indices))
        append_batch(self, batch)

    monkeypatch.setattr(store.Store, "append_batch", record_batch)
    return sizes


@pytest.fixture
def upgrade_libraries(monkeypatch):
    """A function that gives the libraries a new version number."""
    numbers = map(str, itertools.count(100))

    def set_next_version():
        number = next(numbers)
        monkeypatch.setattr(store, "version", lambda package: number)

    return set_next_version
