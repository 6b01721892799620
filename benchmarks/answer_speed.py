"""The speed of word scores, variant screening, shrinkage and the commands, each beside its yardstick."""

import gzip
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import bmmjax
from benchmarks import datasets, harness, peers

_BMMJAX = [sys.executable, "-m", "bmmjax"]


def in_python(data):
    (counts, lengths), batting = datasets.newswire(data), datasets.table(data, "batting_career")
    h, n, rats = batting.h, batting.n, datasets.table(data, "rat_tumours")

    def fitted():
        return bmmjax.BetaBinomialMixture().fit(h, n)

    jobs = {
        "fit_many, newswire": lambda: bmmjax.fit_many(counts, lengths),
        "score_words, newswire": lambda: bmmjax.score_words(counts),
        "compare_models, newswire": lambda: bmmjax.compare_models(counts, lengths),
        "SciPy's fit, batting": lambda: peers.scipy_fit(h, n),
        "fit and shrink, batting": lambda: fitted().shrink(h, n),
        "fit and confidence_intervals, batting": lambda: fitted().confidence_intervals(),
        "fit and residuals, batting": lambda: fitted().residuals(h, n),
        "fit and tail_probabilities, batting": lambda: fitted().tail_probabilities(h, n),
        "likelihood_ratio_test, rats": lambda: bmmjax.likelihood_ratio_test(rats.h, rats.n),
        "likelihood_ratio_test, 500 words": lambda: bmmjax.likelihood_ratio_test(
            counts[:, :10000:20], lengths
        ),
    }
    rows = []
    for name, job in jobs.items():
        first = harness.timed(job)[0]
        rows.append({"job": name, "seconds": harness.median_seconds(job, 3 if first < 5 else 1)})
    harness.show("In Python, compiled", rows)


def _cellsnp_folder(data, folder):
    for field in ("AD", "DP"):
        content = gzip.decompress((data / "counts" / f"mito_{field}.mtx.gz").read_bytes())
        (folder / f"cellSNP.tag.{field}.mtx").write_bytes(content)
        (folder / "cellSNP.tag.OTH.mtx").write_bytes(content)
    (folder / "cellSNP.samples.tsv").write_text("\n".join(datasets.table(data, "mito_cells").cell) + "\n")
    records = [name.split("_") for name in datasets.table(data, "mito_variants").variant]
    lines = ["##fileformat=VCFv4.2", "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"]
    lines += ["\t".join([*record[:2], ".", *record[2:], ".", "PASS", "."]) for record in records]
    (folder / "cellSNP.base.vcf.gz").write_bytes(gzip.compress(("\n".join(lines) + "\n").encode()))


def commands(data, mquad, folder):
    _cellsnp_folder(data, folder)
    generator, counts = np.random.default_rng(0), data / "counts"
    n = generator.integers(1, 200, 10**6)
    h = datasets.draw(generator, n, [0.3, 0.7], [0.1, 0.3], [0.02, 0.005])[0]
    np.savetxt(
        folder / "long.csv", np.c_[h, n, np.arange(10**6) // 100], "%d", ",", header="h,n,id", comments=""
    )
    jobs = {
        "fit, rats": ["fit", counts / "rat_tumours.csv", "-k", "2"],
        "fit, a million rows": ["fit", folder / "long.csv", "-k", "2"],
        "fit --by, 10,000 series": ["fit", folder / "long.csv", "--by", "id", "-k", "2"],
        "words, newswire": ["words", counts / "ap_counts.mtx.gz", "--vocabulary", counts / "ap_vocab.csv"],
        "variants, mito": ["variants", folder, "-o", folder / "table.csv", "--passed", folder / "passed"],
    }
    rows = []
    for number, (name, job) in enumerate(jobs.items()):
        cache = {"XDG_CACHE_HOME": str(folder / f"cache{number}")}
        cold, warm = (harness.command_seconds(_BMMJAX + job, repeats, **cache) for repeats in (1, 3))
        rows.append({"command": f"bmmjax {name}", "no cache": cold, "warm cache": warm})
    for processes in (1, 2) if mquad else ():
        seconds = harness.command_seconds([mquad, "-c", folder, "-o", folder / "mquad", "-p", processes], 3)
        rows.append({"command": f"mquad -p {processes}, mito", "warm cache": seconds})
    harness.show("Whole processes, in seconds", rows)


if __name__ == "__main__":
    arguments = harness.parser(__doc__)
    arguments.add_argument("--mquad", default=shutil.which("mquad"), help="MQuad's executable")
    options = arguments.parse_args()
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        commands(options.data, options.mquad, Path(scratch))
    in_python(options.data)
