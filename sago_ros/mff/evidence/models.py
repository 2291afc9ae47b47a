"""The fitted models: small multilayer perceptrons, which `benchmarks/fit_models.py` writes."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path

import numpy as np

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Linear layers with ReLUs between them and a sigmoid at the end."""

    layers: tuple[np.ndarray, ...]  # each [inputs + 1, outputs], with the biases in the last row

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Map `features` [N, inputs] to values [N, outputs] between 0 and 1."""
        values = features
        for index, layer in enumerate(self.layers):
            if index:
                np.maximum(values, 0, out=values)
            values = values @ layer[:-1]
            values += layer[-1]
        return 0.5 + 0.5 * np.tanh(values / 2)


@dataclass(frozen=True, eq=False)
class Models:
    prompt_mask: Perceptron  # a candidate's IoU with the object, and whether there is no object
    drone_mask: Perceptron  # a candidate's IoU with the object
    cluster: Perceptron  # a cluster's foreground probability
    confidence: Perceptron  # the probability that a result is correct


def get_default_models() -> Models:
    return load_models(WEIGHTS_PATH)


@cache
def load_models(path: Path) -> Models:
    """Read the arrays `<model>.<layer index>` of the .npz file at `path`."""
    with np.load(path) as arrays:

        def load_model(name: str) -> Perceptron:
            keys = sorted(key for key in arrays if key.startswith(f"{name}."))
            return Perceptron(tuple(arrays[key] for key in keys))

        return Models(**{field.name: load_model(field.name) for field in fields(Models)})
