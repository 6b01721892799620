"""Allele counts as cellSNP writes them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bmmjax.cli.readers.files import Reading, read_text
from bmmjax.cli.readers.matrices import read_list, read_matrix

PASSED_FILES = ("passed_ad.mtx", "passed_dp.mtx", "passed_variant_names.txt")  # as MQuad names them
_CELLSNP_FILES = ("cellSNP.tag.AD.mtx", "cellSNP.tag.DP.mtx", "cellSNP.base.vcf")


class AlleleFiles(NamedTuple):
    ad: Path
    dp: Path
    names: Path | None


class Alleles(NamedTuple):
    """Variants × cells."""

    ad: Any
    dp: Any
    variants: NDArray | None


def _find(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


def find_files(ad: Path, dp: Path | None, names: Path | None) -> AlleleFiles:
    """From a command's arguments: two matrices, or a folder that cellSNP or `variants --passed` wrote."""
    if ad.is_dir() == (dp is not None):
        raise ValueError(
            f"Give a cellSNP folder alone, or the AD and the DP file. {ad} is {'a' if dp else 'no'} folder."
        )
    if dp is not None:
        return AlleleFiles(ad, dp, names)
    is_passed = _find(ad, PASSED_FILES[0]) and not _find(ad, _CELLSNP_FILES[0])
    expected = PASSED_FILES if is_passed else _CELLSNP_FILES
    successes, trials, listed = (_find(ad, name) for name in expected)
    if successes is None or trials is None:
        raise ValueError(
            f"{ad} has no {expected[successes is not None]}. "
            "Give a folder that cellSNP wrote, or the AD and the DP file."
        )
    return AlleleFiles(successes, trials, names or listed)


def find_cell_names(folder: Path) -> Path | None:
    return _find(folder, "cellSNP.samples.tsv")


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
