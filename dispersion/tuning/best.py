"""Release 0.5 pickled a `Tuning` as a call of `restored` in this module."""

from dispersion.tuning.pickling import unpickle_tuning as restored

__all__ = ["restored"]
