import numpy as np
import pandas as pd
import pytest


def test_track_a_file_of_dates(command, tmp_path):
    generator, (person, month) = np.random.default_rng(0), np.divmod(np.arange(600), 5)
    truth = (person % 3 == 0) ^ ((person == 1) & (month > 2))
    days = [
        f"{day}.{number + 8}.2024" for day, number in zip(generator.integers(1, 29, 600), month, strict=True)
    ]
    level = 12 * truth + generator.normal(size=600).clip(-3, 3)
    table = pd.DataFrame({"person": person, "seen": days, "level": level.round(3)})
    table.drop(index=11).sample(frac=1, random_state=0).to_csv(
        tmp_path / "in.csv", sep=";", decimal=",", index=False
    )
    arguments = "track", tmp_path / "in.csv", "--subject", "person", "--time", "seen"
    assert "set --period to 'month'" in command(*arguments, status=2)

    out = command(*arguments, "--period", "month", "-o", tmp_path / "out.csv", "--plot", tmp_path / "out.png")
    assert "2 clusters of 120 subjects at 5 times" in out
    assert "1 subject changed cluster" in out
    written = pd.read_csv(tmp_path / "out.csv")
    assert written["person"].tolist() == person.tolist()
    assert written["seen"][:5].tolist() == ["2024-08", "2024-09", "2024-10", "2024-11", "2024-12"]
    assert written["cluster"].tolist() == truth.tolist()
    assert np.flatnonzero(~written["observed"]).tolist() == [11]
    assert (tmp_path / "out.png").stat().st_size > 1000


def test_named_times_keep_their_order_in_the_saved_model(command, tmp_path):
    (person, wave), names = np.divmod(np.arange(600), 5), np.array(["screen", "pre", "mid", "post", "end"])
    truth = (person % 3 == 0) & (wave > 2)
    level = 12 * truth + np.random.default_rng(0).normal(size=600).clip(-3, 3)
    pd.DataFrame({"subject": person, "time": names[wave], "x": level}).to_csv(tmp_path / "t.csv", index=False)
    assert "--time-order" in command("track", tmp_path / "t.csv", status=2)
    out = command("track", tmp_path / "t.csv", "--time-order", ",".join(names), "--save", tmp_path / "m")
    assert "post split" in out
    command("predict", tmp_path / "m", tmp_path / "t.csv", "-o", tmp_path / "o.csv")
    assert pd.read_csv(tmp_path / "o.csv").cluster.tolist() == truth.tolist()


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("a,1,0.5\nb,1,0.7\na,1,0.9", [], "line 2 and line 4"),
        ("a,1,0.5\nb,1,0.7\na,2,0.9", ["--period", "10"], "--repeats mean"),
        ("a,1,0.5\n,1,0.7\nb,2,0.9", [], "line 3"),
        ("1,1,0.5\nNA,1,0.7\n2,2,0.9", [], "line 3, subject is missing"),
        ("a,1,0.5\nb,,0.7\nb,2,0.9", [], "line 3"),
        ("a,1,0.5\nb,1,0.7\nb,soon,0.9", [], "line 4"),
        ("a,1,0.5\na,2,0.7\na,3,0.9", [], "one subject"),
        ("a,1,0.5\nb,1,0.7", ["--time", "subject"], "two different columns"),
        ("a,1,0.5\nb,1,0.7", ["--columns", "x", "time"], "includes 'time'"),
    ],
)
def test_refusals(command, tmp_path, rows, options, message):
    (tmp_path / "in.csv").write_text(f"subject,time,x\n{rows}\n")
    assert message in command("track", tmp_path / "in.csv", *options, status=2)
