"""Draw the README's figure: `python docs/figure.py`."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import bmmjax

DOCS = Path(__file__).parent


def example(name):
    return pd.read_csv(DOCS.parent / "examples" / name)


def main():
    bmmjax.enable_compilation_cache()
    figure = Figure(figsize=(14, 3.9), layout="constrained")
    left, middle, right = figure.subplots(1, 3)

    rats = example("rat_tumours.csv")
    bmmjax.plots.shrinkage(bmmjax.BetaBinomialMixture("auto").fit(rats.h, rats.n), ax=left)
    bills = example("penguins.csv")[["bill_length_mm", "bill_depth_mm"]].dropna()
    bmmjax.plots.clusters(bmmjax.DPMixture().fit(bills), bills, ax=middle)
    world = bmmjax.DynamicClustering(max_sweeps=2400).fit(
        example("countries.csv"), subject="country", time="year"
    )
    bmmjax.plots.alluvial(world, ax=right)

    titles = [
        "Tumour rates from few rats",
        "Penguins' bills, without labels",
        "Countries by health and income",
    ]
    for ax, title in zip(figure.axes, titles, strict=False):
        ax.set_title(title, loc="left", fontweight="bold")
    figure.savefig(DOCS / "figure.png", dpi=90)


if __name__ == "__main__":
    main()
