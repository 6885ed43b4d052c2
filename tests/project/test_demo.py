"""The demo that the README's first command runs."""

import matplotlib.pyplot as plt
import pandas as pd

from jaxrobust import cli


def test_demo_prints_a_table_and_writes_a_plot(tmp_path, capsys):
    output_directory = tmp_path / "new"
    assert cli.main(["demo", "--out", str(output_directory), "--seeds", "4"]) == 0
    assert "p/n + eps^2" in capsys.readouterr().out
    assert plt.imread(output_directory / "demo.png").std() > 0
    worst_ratios = pd.read_csv(output_directory / "demo.csv").groupby("estimator").ratio.max()
    assert worst_ratios["filter"] < 4 < worst_ratios["median"] < worst_ratios["mean"]
    plt.close("all")
