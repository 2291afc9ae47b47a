"""Fit the models of the `evidence` method to the samples that record_samples.py wrote.

usage: python benchmarks/fit_models.py WEIGHTS SAMPLES... [--hold-out SCENE+SCENE ...] [--only NAME]

WEIGHTS/weights.npz is fitted on all scenes, and WEIGHTS/SCENE+SCENE.npz without those scenes.
"""

import argparse
import os
import pickle
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from cases import MIN_SUCCESS_IOU
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, softmax

from sago_ros.mff.evidence.models import load_models

MAX_CANDIDATES = 16


@dataclass(frozen=True)
class TrainingConfig:
    hidden_sizes: tuple[int, ...]
    step_count: int
    batch_size: int
    weight_decay: float
    input_noise: float  # in standard deviations of each feature


TRAINING_CONFIGS = {
    "cluster": TrainingConfig(
        (96, 48), step_count=5000, batch_size=512, weight_decay=0.03, input_noise=0.5
    ),
    "prompt_mask": TrainingConfig(
        (96, 48), step_count=1500, batch_size=64, weight_decay=0.1, input_noise=0.5
    ),
    "drone_mask": TrainingConfig(
        (96, 48), step_count=1500, batch_size=64, weight_decay=0.1, input_noise=0.4
    ),
    "confidence": TrainingConfig(
        (), step_count=1000, batch_size=512, weight_decay=0.01, input_noise=0.1
    ),
}


def load_samples(directories, name):
    """Return features [N, K, F], targets [N, K, T], weights [N, K] and scene names [N].

    K is the number of candidates, padded with zero weights, for a mask model and otherwise 1.
    """
    columns = [], [], [], []
    for path in (path for directory in directories for path in directory.glob("*.pickle")):
        scene_name = path.name.split(".")[0]
        for run in pickle.loads(path.read_bytes()):
            for sample in run["samples"].get(name, ()):
                if name.endswith("mask"):
                    padding = (0, MAX_CANDIDATES - len(sample[0])), (0, 0)
                    arrays = [np.pad(array, padding[: array.ndim])[None] for array in sample]
                else:
                    arrays = [array[np.isfinite(sample[1][:, 0]), None] for array in sample]
                names = np.full(len(arrays[0]), scene_name, object)
                for column, array in zip(columns, (*arrays, names), strict=True):
                    column.append(array)
    return tuple(map(np.concatenate, columns))


def compute_loss(name, logits, targets, weights):
    if name == "confidence":
        targets = ((targets - MIN_SUCCESS_IOU) / 0.02).sigmoid()
    targets = targets[..., : logits.shape[-1]]
    losses = binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(dim=-1)
    loss = (losses * weights).sum() / weights.sum()
    if name.endswith("mask"):  # also maximize the IoU of the candidate that is selected
        choices = softmax(3 * logits[..., 0] - 1e4 * (weights == 0), dim=1)
        loss = loss - (choices * targets[..., 0]).sum(dim=1).mean()
    return loss


def fit_model(name, features, targets, weights, initial_layers):
    """Return the layers of a `Perceptron`, with the normalization folded into the first."""
    config = TRAINING_CONFIGS[name]
    torch.manual_seed(0)
    features, targets, weights = map(torch.from_numpy, (features, targets, weights.astype("f4")))
    subset = slice(None, None, len(features) // 50_000 + 1)
    deviation, mean = torch.std_mean(features[subset][weights[subset] > 0].float(), dim=0)
    deviation += 0.02
    sizes = features.shape[-1], *config.hidden_sizes, 1 + (name == "prompt_mask")
    layers = list(map(nn.Linear, sizes[:-1], sizes[1:]))
    model = nn.Sequential(*[module for layer in layers for module in (nn.ReLU(), layer)][1:])
    with torch.no_grad():
        for layer, array in zip(layers, map(torch.from_numpy, initial_layers), strict=False):
            layer.weight[:] = array[:-1].T
            layer.bias[:] = array[-1]
        if initial_layers:
            layers[0].bias += layers[0].weight @ mean
            layers[0].weight *= deviation
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=config.weight_decay)
    max_learning_rate = 7e-4 if initial_layers else 6e-3
    if not config.hidden_sizes:
        max_learning_rate = 3e-2
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_learning_rate, config.step_count)
    noise = config.input_noise * torch.randn(8 * config.batch_size, *features.shape[1:])
    for _ in range(config.step_count):
        batch = torch.randint(len(features), [config.batch_size])
        inputs = (features[batch].float() - mean) / deviation
        inputs += noise[torch.randint(len(noise), [config.batch_size])]
        optimizer.zero_grad()
        compute_loss(name, model(inputs), targets[batch], weights[batch]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        layers[0].weight /= deviation
        layers[0].bias -= layers[0].weight @ mean
        return [torch.vstack([layer.weight.T, layer.bias]).numpy() for layer in layers]


def fit_folds(name, directories, folds, initial_directory=None):
    """Return the arrays of model `name` for each set of held-out scenes in `folds`."""
    features, targets, weights, scene_names = load_samples(directories, name)
    results = []
    for fold in folds:
        is_used = ~np.isin(scene_names, fold.split("+"))
        initial_layers = ()
        if initial_directory:
            initial_layers = getattr(load_models(initial_directory / f"{fold}.npz"), name).layers
        layers = fit_model(
            name, features[is_used], targets[is_used], weights[is_used], initial_layers
        )
        if initial_layers and name == "cluster":  # the mean generalizes better
            layers = [(old + new) / 2 for old, new in zip(initial_layers, layers, strict=True)]
        results.append({f"{name}.{index}": layer for index, layer in enumerate(layers)})
    print(f"{name}: {len(scene_names):,} samples", flush=True)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("weights", type=Path)
    parser.add_argument("samples", type=Path, nargs="+")
    parser.add_argument("--hold-out", nargs="+", default=[])
    parser.add_argument("--initial", type=Path, help="fine-tune the files of this directory")
    parser.add_argument(
        "--only", nargs="+", choices=TRAINING_CONFIGS, default=list(TRAINING_CONFIGS)
    )
    arguments = parser.parse_args()
    arguments.weights.mkdir(parents=True, exist_ok=True)
    folds = ["weights", *arguments.hold_out]
    os.environ["OMP_NUM_THREADS"] = "1"
    with get_context("spawn").Pool() as pool:
        jobs = [(name, arguments.samples, folds, arguments.initial) for name in arguments.only]
        models = pool.starmap(fit_folds, jobs, 1)
    for fold, *fitted in zip(folds, *models, strict=True):
        path = arguments.weights / f"{fold}.npz"
        arrays = dict(np.load(path)) if path.exists() else {}
        np.savez(path, **arrays | {key: layer for model in fitted for key, layer in model.items()})


if __name__ == "__main__":
    main()
