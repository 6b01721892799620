"""Allele counts as cellSNP writes them, and the subset of them that the next tool reads."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from bmmjax._runtime.atomic_files import replacing
from bmmjax.cli.readers.files import read_text
from bmmjax.cli.readers.matrices import read_labels, read_matrix, write_matrix

PASSED_FILES = ("passed_ad.mtx", "passed_dp.mtx", "passed_variant_names.txt")


class AlleleFiles(NamedTuple):
    ad: Path
    dp: Path
    names: Path | None


class Alleles(NamedTuple):
    """Variants × cells."""

    ad: Any
    dp: Any
    variants: NDArray | None


def find_in_cellsnp_folder(folder: Path) -> AlleleFiles:
    def find(name: str) -> Path | None:
        return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)

    ad, dp = find("cellSNP.tag.AD.mtx"), find("cellSNP.tag.DP.mtx")
    if ad is None or dp is None:
        raise ValueError(
            f"{folder} has no cellSNP.tag.{'AD' if ad is None else 'DP'}.mtx. "
            "Give a folder that cellSNP wrote, or the AD and the DP file."
        )
    return AlleleFiles(ad, dp, find("cellSNP.base.vcf"))


def _vcf_names(path: Path, rows: int) -> list[str]:
    """CHROM_POS_REF_ALT of each record."""
    names = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip() and not line.startswith("#"):
            if len(fields := line.split(maxsplit=5)) < 5:
                raise ValueError(
                    f"In {path}, line {number}, the record ends before ALT. Check that the file is whole."
                )
            names.append("_".join([*fields[:2], *fields[3:5]]))
    if len(names) != rows:
        raise ValueError(
            f"{path} has {len(names):,} variants, but the matrices have {rows:,}. Use files of one run."
        )
    return names


def read_alleles(files: AlleleFiles) -> Alleles:
    ad, dp = read_matrix(files.ad), read_matrix(files.dp)
    if files.names is None:
        return Alleles(ad, dp, None)
    is_vcf, rows = ".vcf" in files.names.name.lower(), dp.shape[0]
    names = _vcf_names(files.names, rows) if is_vcf else read_labels(files.names, "variant", (rows,))
    return Alleles(ad, dp, np.array(names, dtype=object))


def write_passed(alleles: Alleles, rows: NDArray, names: NDArray, folder: Path) -> None:
    """Write some variants, with every cell and every read, under the names that MQuad uses."""
    folder.mkdir(exist_ok=True)
    ad_path, dp_path, names_path = (folder / name for name in PASSED_FILES)
    for matrix, path in ((alleles.ad, ad_path), (alleles.dp, dp_path)):
        write_matrix(scipy.sparse.csr_array(matrix)[rows], path)
    with replacing(names_path) as draft:
        draft.write_text("".join(f"{name}\n" for name in names), encoding="utf-8")
