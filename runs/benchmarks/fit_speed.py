"""`se.fit` beside a plain torch loop, and EM beside scikit-learn's, on the same work.

    python runs/benchmarks/fit_speed.py

Each side gets its best of one and two threads, and the loop its better Adam, fused or not. Our times are those of the
whole call, checks and set-up included. The sides take turns, and each one's fastest run counts.
"""

import itertools
import sys
import time
import warnings

import numpy as np
import torch
from reporting import store
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import se_rl as se

REPEATS = 3
SHAPES = {
    "small": (2000, 64, 128, 40),
    "long": (100_000, 20, 256, 2),
    "wide": (10_000, 784, 64, 3),
    "wide, 10 epochs": (10_000, 784, 64, 10),
}
"""Rows, inputs, minibatch size and epochs."""
MIXTURES = [(600, 2, 3, 100), (20_000, 8, 8, 20), (200_000, 16, 10, 3), (5000, 100, 6, 5)]
"""Rows, numbers, components and iterations."""


class Own(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.net = nn.Sequential(*layers)

    def log_prob(self, x, y):
        return -nn.functional.cross_entropy(self.net(x), y, reduction="none")


def mlp(n_inputs, width):
    return Own(nn.Linear(n_inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))


def cnn(n_inputs):
    convolutions = nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU()
    return Own(nn.Unflatten(1, (1, 28, 28)), *convolutions, nn.Flatten(), nn.Linear(400, 10))


def plain_loop(model, batches, n_epochs, fused):
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=fused)
    for _ in range(n_epochs):
        for x, y in batches():
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.net(x), y).backward()
            optimizer.step()


def race(ours, *theirs):
    """The seconds of each side."""
    best, turns = {}, [job for other in theirs for job in (ours, other)]
    for _, threads, job in itertools.product(range(REPEATS), (1, 2), turns):
        torch.set_num_threads(threads)
        with threadpool_limits(threads):
            start = time.perf_counter()
            job()
            best[job is ours] = min(best.get(job is ours, np.inf), time.perf_counter() - start)
    return {"ours": round(best[True], 4), "theirs": round(best[False], 4), "ratio": round(best[False] / best[True], 2)}


def training(shape, make_ours, make_theirs, from_loader=False):
    n_rows, n_inputs, batch_size, n_epochs = SHAPES[shape]
    x, y = torch.randn(n_rows, n_inputs), torch.randint(10, (n_rows,))
    loader, n_epochs = DataLoader(TensorDataset(x, y), batch_size, shuffle=True), n_epochs // (1 + from_loader)

    def batches():
        in_rows = torch.randperm(n_rows).split(batch_size)
        return loader if from_loader else ((x.index_select(0, rows), y.index_select(0, rows)) for rows in in_rows)

    def ours():
        data = se.Data(loader) if from_loader else se.Data(x, y)
        se.fit(make_ours(n_inputs), data, n_epochs=n_epochs, batch_size=batch_size)

    return race(
        ours, *(lambda f=fused: plain_loop(make_theirs(n_inputs), batches, n_epochs, f) for fused in (True, False))
    )


def em(n_rows, size, n_components, n_iterations, covariance):
    rng = np.random.default_rng(0)
    x = rng.normal(0, 2, (n_components, size))[rng.integers(n_components, size=n_rows)] + rng.normal(
        size=(n_rows, size)
    )
    # Its cheapest start, which is also the one most like ours.
    theirs = GaussianMixture(
        n_components, covariance_type=covariance[:4], tol=0, max_iter=n_iterations, init_params="k-means++"
    )
    return race(
        lambda: se.fit(
            se.GaussianMixture(size, n_components, covariance=covariance), se.Data(x), n_epochs=n_iterations
        ),
        lambda: theirs.fit(x),
    )


def cases():
    """Each with its name and the lowest ratio that meets its target."""
    narrow, default = (lambda n: mlp(n, 64)), (lambda n: se.Classifier(n, 10))
    for shape in SHAPES:
        yield f"own MLP, {shape}", 0.9, (training, shape, narrow, narrow)
        yield f"own MLP, {shape}, DataLoader", 0.9, (training, shape, narrow, narrow, True)
        yield f"default MLP, {shape}", 3, (training, shape, default, narrow)
        yield f"default MLP, {shape}, DataLoader", 1, (training, shape, default, narrow, True)
    yield "own 512×512 MLP, wide", 0.9, (training, "wide", *[lambda n: mlp(n, 512)] * 2)
    yield "own CNN, wide", 0.9, (training, "wide", cnn, cnn)
    for sizes, covariance in itertools.product(MIXTURES, ("full", "diagonal")):
        yield "EM, {:,} × {}, {} components, ".format(*sizes) + covariance, 1, (em, *sizes, covariance)


def main(part=""):
    warnings.filterwarnings("ignore", "Best performing initialization did not converge")
    results = {}
    for name, target, (measure, *arguments) in cases():
        if part in name:
            results[name] = measure(*arguments) | {"target": target}
            print(name, results[name], flush=True)
    if not part:
        store("fit_speed", {"seconds": results})
    return int(any(result["ratio"] < result["target"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
