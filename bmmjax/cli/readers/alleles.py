"""Allele counts as cellSNP writes them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.cli.readers.files import Reading, read_text
from bmmjax.cli.readers.matrices import read_list, read_matrix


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


def _vcf_names(path: Path, rows: int, reading: Reading) -> list[str]:
    """CHROM_POS_REF_ALT of each record."""
    names = []
    for number, line in enumerate(read_text(path, reading).split("\n"), start=1):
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


def read_names(path: Path, rows: int, reading: Reading) -> list[str]:
    is_vcf = ".vcf" in path.name.lower()
    return _vcf_names(path, rows, reading) if is_vcf else read_list(path, "variant", (rows,), reading)


def read_alleles(files: AlleleFiles, reading: Reading) -> Alleles:
    ad, dp = read_matrix(files.ad), read_matrix(files.dp)
    names = (
        None if files.names is None else np.array(read_names(files.names, dp.shape[0], reading), dtype=object)
    )
    return Alleles(ad, dp, names)
