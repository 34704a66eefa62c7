"""The book's protein data. It ships with the package, so a notebook finds it wherever it is."""

import json
import lzma
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from dispersion._typing import Array, Seed


class ProteinPair(NamedTuple):
    """Two sequences of one family, and the positions that the reference alignment matches."""

    family: str
    first: str
    second: str
    matches: Array  # shape (2, matches): indices into `first`, and into `second`


def protein_pairs(per_family: int, rng: Seed = None) -> list[ProteinPair]:
    """Return random pairs of protein sequences from 59 families. No sequence is used twice.

    The data is BAliBASE 3 (Thompson, Koehl, Ripp and Poch, 2005), cut into domains by Edgar; CC0.

    Parameters
    ----------
    per_family : int
        The number of pairs from each family. A small family gives fewer.
    rng : int or Generator, optional
        A seed or a numpy generator. By default the pairs are not reproducible.

    Returns
    -------
    list of named tuples
        Each has the `family`, the sequences `first` and `second`, and their reference `matches`,
        which is an array with a row of indices for each sequence.
    """
    compressed = (files(__package__) / "data" / "protein_families.json.xz").read_bytes()
    generator = np.random.default_rng(rng)
    pairs = []
    for family, aligned_sequences in json.loads(lzma.decompress(compressed)).items():
        alignment = np.array([list(sequence) for sequence in aligned_sequences.values()])
        rows = generator.permutation(alignment)[: 2 * per_family]
        for start in range(0, len(rows) - 1, 2):
            pairs.append(_parse_aligned_pair(family, rows[start : start + 2]))
    return pairs


def _parse_aligned_pair(family: str, alignment: Array) -> ProteinPair:
    """Return the two sequences of `alignment` without gaps, and the indices that it matches.

    `alignment` is an array of characters, of shape (2, columns). Anything but a letter is a gap,
    and a column is a reliable match if both its letters are upper case.
    """
    is_residue = np.char.isalpha(alignment)
    is_match = np.char.isupper(alignment).all(axis=0)
    first = "".join(alignment[0, is_residue[0]]).upper()
    second = "".join(alignment[1, is_residue[1]]).upper()
    residue_indices = is_residue.cumsum(axis=1) - 1
    return ProteinPair(family, first, second, residue_indices[:, is_match])
