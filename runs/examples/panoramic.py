"""Digits from 50 labels: augmentation, unlabelled images and a rule, each alone and then all in one objective."""

import sys

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.datasets import load_digits

import se_rl as se

digits = load_digits()
WITHIN_AN_IMAGE = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])


def loop_rule(images, digit):
    """1, 2, 3, 5 and 7 have no loop: no patch of paper that ink cuts off from the edge."""
    patches, _ = ndimage.label(np.pad(images < 8, [(0, 0), (1, 1), (1, 1)], constant_values=True), WITHIN_AN_IMAGE)
    has_loop = patches.max((1, 2)) > patches[:, 0, 0]
    return -1.0 * (has_loop & np.isin(digit, [1, 2, 3, 5, 7]))


def nudge(images, labels, rng):
    """Moves each image by up to half a pixel each way."""
    for axis in 1, 2:
        shares = rng.uniform(-0.5, 0.5, (len(images), 1, 1))
        moved = np.where(shares > 0, np.roll(images, 1, axis), np.roll(images, -1, axis))
        images = images + abs(shares) * (moved - images)
    return images, labels


def accuracies(seed):
    pool, held_out = np.split(np.random.default_rng(seed).permutation(len(digits.target)), [1200])
    labelled = np.concatenate([pool[digits.target[pool] == digit][:5] for digit in range(10)])
    x, y = digits.images[labelled], digits.target[labelled]

    labels, augmented = se.Data(x, y), se.Data(x, y, transform=nudge)
    unlabelled = se.Unlabelled(digits.images[pool])
    a_tenth_each = se.Expectation(lambda images, digit: np.eye(10)[digit], equals=0.1)
    rule, ramp = se.Rule(loop_rule) + a_tenth_each, se.Schedule(0, 1, steps=30)
    # At α = 1 the teacher repeats the model's own guess, and only a rule moves it. Below 1 it sharpens that guess.
    objectives = {
        "labels": (labels, 1),
        "labels + augmentation": (se.mix(labels, augmented), 1),
        "labels + unlabelled": (se.mix(labels, ramp * unlabelled), 0.7),
        "labels + rule": (se.mix(labels, ramp * (unlabelled + rule)), 1),
        "all together": (se.mix(labels, augmented, ramp * (unlabelled + rule)), 0.7),
    }
    for name, (experience, alpha) in objectives.items():
        model = se.fit(se.Classifier(64, 10, seed=seed), experience, alpha=alpha, beta=1, n_epochs=60, seed=seed)
        yield name, np.mean(model.predict(digits.images[held_out]) == digits.target[held_out])


if __name__ == "__main__":
    seeds = range(1000, 1000 + int(sys.argv[1] if len(sys.argv) > 1 else 10))
    results = pd.DataFrame([dict(accuracies(seed)) for seed in seeds], seeds)
    print(results.round(3).to_string(), results.mean().round(3).to_string(), sep="\n\n")
    print("Seeds on which all together is best:", (results.idxmax(axis=1) == "all together").sum())
