"""A function's source digest follows what it refers to, and ignores its names."""

import sys
import threading
import types

import numpy as np
import pandas as pd
import pytest

from jaxrobust.study.storage.source_digest import SourceHasher

IMPORTS = """
import dataclasses, functools, jax, numpy as np, pandas as pd, jaxrobust as rb
from jaxrobust import contamination, verify
"""


def digest_script(text, **names):
    """The digest of the `f` that a script defines."""
    scope = {"__name__": "__main__"} | names
    exec(IMPORTS + text, scope)
    return SourceHasher().digest_value(scope["f"])


@pytest.mark.parametrize(
    "template",
    [
        "def f(x): return x * {}",
        "def f(x, c={}): return x * c",
        "C = {}\ndef g(x): return [v * C for v in x]\ndef f(x): return (lambda: g(x))()",
        "def make(c): return lambda x: x * c\nf = make({})",
        "C = {{'a': [np.array([1, {}])]}}\ndef f(x): return C['a'][0]",
        "C = pd.DataFrame({{'a': [1, {}]}})\ndef f(x): return C",
        "C = np.ma.masked_equal([2, 3], {})\ndef f(x): return C",
        "def f(x): return x in {{'a', 'b', {}}}",
        "def f(x): return f(x - 1) if x else {}",
        "class A:\n  def g(self, x): return x * {}\nf = A().g",
        "class A:\n  @property\n  def c(self): return {}\nf = A()",
        "@dataclasses.dataclass\nclass A:\n  c: int\nf = A({})",
        "f = functools.partial(rb.trimmed_mean, alpha={} / 10)",
        "f = contamination.shift({})",
        "f = verify.from_numpy(lambda x: x * {})",
        "f = jax.jit(lambda x: x * {})",
        "def f(x): return x * f.c\nf.c = {}",
        "class A: __call__ = lambda a: a.c\nf = functools.update_wrapper(A(), abs)\nf.c = {}",
        "f = functools.update_wrapper(functools.partial(rb.quantile, q=1 / {}), rb.quantile)",
        "def make(a, b): return lambda: a - b\nf = make(*[0, 0, (1, 2), (2, 1)][{}])",
        "def f(a, b): return [0, 0, lambda: a - b, lambda: b - a][{}]",
        "f = functools.cache(lambda x: x * {})",
        "f = np.vectorize(lambda x: x * {})",
        "f = [0, 0, np.median, np.mean][{}]",
        "f = [0, 0, np.sin, np.cos][{}]",
        "f = [0, 0, rb.median, rb.mad][{}]",
        "f = [0, 0, contamination.shift, contamination.point_mass][{}](1.0)",
    ],
)
def test_digest_sees_edit_wherever_it_is(template):
    first, repeated, edited = (digest_script(template.format(c)) for c in (2, 2, 3))
    assert first == repeated != edited


def test_digest_ignores_names_comments_and_unused_globals():
    original = "C = 2\ndef g(x):\n  y = x * C\n  return y\ndef f(x): return g(x)"
    renamed = "D, E = 2, 9\n\ndef h(a):\n  # Doubles.\n  b = a * D\n  return b\nf = lambda x: h(x)"
    assert digest_script(original) == digest_script(renamed)


def test_digest_ignores_docstring_of_annotated_class():
    template = "class A:\n  '{}'\n  c: int = 1\nf = A()"
    assert digest_script(template.format("One.")) == digest_script(template.format("Two."))


def test_digest_ignores_names_of_closure_variables():
    template = "def make(low, {0}): return lambda: low - {0}\nf = make(1, 2)"
    assert digest_script(template.format("high")) == digest_script(template.format("upper"))


@pytest.mark.parametrize(
    "body", ["import local_helper; return local_helper.fit", "from local_helper import fit"]
)
def test_digest_follows_import_inside_function(tmp_path, monkeypatch, body):
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for value in "1", "1 ", "200":
        (tmp_path / "local_helper.py").write_text(f"def fit(): return {value}")
        digests.append(digest_script(f"def f():\n  import absent.module, json\n  {body}"))
        del sys.modules["local_helper"]
    assert digests[0] == digests[1] != digests[2]


def test_digest_follows_used_attributes_of_users_module():
    def digest_module(used, unused):
        module = types.ModuleType("settings")
        module.used, module.unused = used, unused
        return digest_script("def f(): return settings.used", settings=module)

    assert digest_module(1, 1) == digest_module(1, 2) != digest_module(2, 1)


def test_objects_without_readable_state_have_stable_digest():
    values = [threading.Lock(), sys.stdout, (i for i in ()), np.random, pd.NA]
    assert SourceHasher().digest_value(values) == SourceHasher().digest_value(values)


def test_graph_too_deep_to_hash_never_matches():
    nested = []
    for _ in range(sys.getrecursionlimit()):
        nested = [nested]
    assert SourceHasher().digest_value(nested) != SourceHasher().digest_value(nested)
