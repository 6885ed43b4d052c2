"""The README and the manual have examples that run, links that resolve, and short pages."""

import re
import tomllib
from pathlib import Path
from urllib.parse import unquote, urlsplit

import matplotlib.pyplot as plt
import pytest

import jaxrobust
from jaxrobust import study
from jaxrobust.study.storage.store import Store

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/**/*.md"))
MAX_WORDS = 2000


def format_page_id(page):
    return page.relative_to(ROOT).as_posix()


def find_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_examples(page, monkeypatch):
    """Run the examples of `page` in one namespace, and return that namespace."""
    namespace = {"__name__": "__main__"}
    for example in find_examples(page):
        exec(compile(example, page.name, "exec"), namespace)
        # The architecture page defines this estimator, and tells the reader to export it.
        if "ball_mean" in namespace:
            monkeypatch.setattr(jaxrobust, "ball_mean", namespace["ball_mean"], raising=False)
    plt.close("all")
    return namespace


def read_prose(page):
    """Return the text of `page` without its code blocks and display mathematics."""
    return re.sub(r"^```.*?^```|\$\$.*?\$\$", "", page.read_text("utf-8"), flags=re.M | re.S)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_broken_links(page):
    """Return the relative links of `page` whose file or heading does not exist."""
    broken_links = []
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", read_prose(page))):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in find_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.slow
def test_readme_study_resumes_and_shows_that_the_robust_mean_wins(tmp_path, monkeypatch):
    def store_and_interrupt(store, batch):
        append_batch(store, batch)
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    append_batch = Store.append_batch
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "append_batch", store_and_interrupt)
        run_examples(README, monkeypatch)
    interrupted = study.load("runs/digits")
    results = run_examples(README, monkeypatch)["results"]
    assert interrupted["computed"].any() and not interrupted["computed"].all()
    assert results["computed"].all()
    # Timings never repeat, so equal `seconds` show that a replicate was not recomputed.
    assert (results["seconds"] == interrupted["seconds"]).equals(interrupted["computed"])
    errors = results["squared_error"].sel(eps=0.1).mean("seed")
    assert 4 * errors.sel(estimator="robust mean") < errors.sel(estimator="mean")


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(find_examples, MANUAL_PAGES)), ids=format_page_id)
def test_manual_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page, monkeypatch)


@pytest.mark.parametrize("page", [README, *MANUAL_PAGES], ids=format_page_id)
def test_page_is_short_and_its_links_resolve(page):
    assert len(page.read_text("utf-8").split()) <= MAX_WORDS
    assert find_broken_links(page) == []


def test_link_check_detects_a_missing_file_or_heading(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `fit`\n[a](page.md#the-fit) [b](other.md) [c](#other) `x[0](y)`")
    assert find_broken_links(page) == ["other.md", "#other"]


def test_navigation_lists_every_page_once():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    listed_pages = []
    for entry in navigation:
        listed_pages += [entry] if isinstance(entry, str) else next(iter(entry.values()))
    assert sorted(ROOT / "docs" / name for name in listed_pages) == MANUAL_PAGES
