import itertools

import numpy as np
import pandas as pd
import pytest

from bmmjax._tables.contrasts import contrast_table, headlines
from bmmjax._tables.encoding import learn_encoding


def test_the_best_range_is_that_of_a_search_over_all_ranges():
    generator, labels = np.random.default_rng(0), np.arange(90) % 3
    frame = pd.DataFrame(
        {
            "noise": generator.normal(size=90).round(1),
            "size": 10 * labels + generator.integers(1, 8, 90),
            "colour": np.where(labels == 2, "red", generator.choice(["blue", "green"], 90)),
        }
    )
    frame.loc[0, "noise"] = np.nan
    encoding, weights = learn_encoding(frame, True), generator.integers(1, 4, 90)
    table = contrast_table(encoding.encode(frame), encoding, labels, weights)
    for cluster, name in itertools.product(range(3), ["noise", "size"]):
        inside, outside = (
            frame[name].repeat(weights * rows).dropna() for rows in (labels == cluster, labels != cluster)
        )
        ranges = itertools.combinations_with_replacement(np.unique(inside), 2)
        best = max(inside.between(*ends).mean() - outside.between(*ends).mean() for ends in ranges)
        assert table.set_index(["cluster", "column"]).difference[cluster, name] == pytest.approx(best)
    first, second, third = (text.split("; ") for text in headlines(table, 3))
    assert (first[0], second[0], sorted(third)) == (
        "size: up to 7",
        "size: 11 to 17",
        ["colour: red", "size: 21 or more"],
    )
