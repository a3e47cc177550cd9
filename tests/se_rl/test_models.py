"""Both model paths, held to torch's autograd, distributions and Adam."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Categorical, Independent, Normal
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import se_rl as se
from se_rl.actions import Actions
from se_rl.batch import Batch
from se_rl.lessons import Lesson
from se_rl.models.activations import MODULES, apply_tanh
from se_rl.models.descent import Descent
from se_rl.models.distributions import CATEGORICAL, GAUSSIAN, NO_SPLITS, draw, measure
from se_rl.models.losses import Loss, squared_error
from se_rl.models.networks import Networks
from se_rl.observations import Observations
from se_rl.settings import Settings
from se_rl.student import Student
from se_rl.threads import Threads
from se_rl.vector_math import apply_exp

each_path = pytest.mark.parametrize("backend", ["compiled", "torch"])
layer_sizes = st.lists(st.one_of(st.integers(1, 70), st.sampled_from([16, 32, 64])), min_size=2, max_size=5)


def random_model(backend, sizes, with_log_std=False, activation="tanh"):
    """The model, an independent float64 copy of its module, and a generator."""
    rng = np.random.default_rng(sizes)
    settings = Settings(net_arch=tuple(sizes[1:-1]), backend=backend, activation_fn=activation)
    networks = Networks(settings, Observations(spaces.Discrete(1), False), None, rng, Threads())
    model = networks.mlp(sizes[0], sizes[-1], 1.0, with_log_std)
    model.parameters.weights.add_(torch.tensor(rng.normal(0, 0.1, model.parameters.size)))
    return model, copy.deepcopy(model.module).double(), rng


def gradient_of(module):
    return parameters_to_vector(tensor.grad for tensor in module.parameters()).numpy()


def assert_close(actual, expected, tolerance=2e-5):
    expected = torch.as_tensor(expected).detach().numpy()
    assert np.linalg.norm(torch.as_tensor(actual).numpy() - expected) <= tolerance * max(np.linalg.norm(expected), 0.1)


def distribution(kind, outputs):
    if kind == CATEGORICAL:
        return Categorical(logits=outputs)
    mean, log_std = outputs.chunk(2, dim=1)
    return Independent(Normal(mean, log_std.exp()), 1)


@each_path
@given(layer_sizes, st.one_of(st.integers(1, 40), st.integers(1, 300)), st.booleans(), st.sampled_from(list(MODULES)))
def test_forward_and_backward_are_autograds(backend, sizes, count, with_log_std, activation):
    model, reference, rng = random_model(backend, sizes, with_log_std, activation)
    inputs = rng.standard_normal((count, sizes[0]), np.float32)
    leaf = torch.tensor(inputs, dtype=torch.float64, requires_grad=True)
    outputs = reference(leaf)
    slope = rng.standard_normal(outputs.shape, np.float32)
    outputs.backward(torch.tensor(slope))
    assert_close(model(inputs), outputs)
    assert_close(model.backward(inputs, slope), leaf.grad)
    assert_close(model.gradient, gradient_of(reference))


@given(st.integers(48, 200), st.lists(st.integers(1, 70), min_size=1, max_size=3), st.integers(1, 200), st.booleans())
def test_one_hot_inputs_give_what_multiplying_gives(n_inputs, sizes, count, spoiled):
    model, reference, rng = random_model("compiled", [n_inputs, *sizes])
    inputs = np.eye(n_inputs, dtype=np.float32)[rng.integers(n_inputs, size=count)]
    inputs[-1, 0] += 0.5 * spoiled
    leaf = torch.tensor(inputs, dtype=torch.float64, requires_grad=True)
    slope = rng.standard_normal((count, sizes[-1]), np.float32)
    reference(leaf).backward(torch.tensor(slope))
    assert_close(model(inputs), reference(leaf))
    assert_close(model.backward(inputs, slope), leaf.grad)
    assert_close(model.gradient, gradient_of(reference))


@each_path
@given(st.integers(2, 9), st.integers(1, 100), st.integers(1, 100))
def test_a_masked_mixture_has_autograds_gradient(backend, n_actions, n_own, n_shown):
    model, reference, rng = random_model(backend, [3, 8, n_actions])
    features = rng.standard_normal((n_own + n_shown, 3), np.float32)
    actions = rng.integers(n_actions, size=len(features))
    allowed = rng.random((n_own, n_actions)) < 0.5
    allowed[np.arange(n_own), actions[:n_own]] = True
    samples, log_b, q = np.float32(actions)[:, None], -rng.random(n_own), rng.random(n_own)
    own = Batch(features[:n_own], samples[:n_own], log_b, 0, allowed=allowed)
    shown = Batch(features[n_own:], samples[n_own:], np.zeros(n_shown), 0)
    settings = Settings(n_epochs=1, batch_size=200, clip_range=None, ent_coef=0.1)
    lessons = [Lesson(shown, np.full(n_shown, 1 / n_shown), False, 0.3), Lesson(own, q, True, 2.0)]
    Student(model, Actions(spaces.Discrete(n_actions)), settings).fit(lessons)

    hidden = torch.tensor(np.concatenate([~allowed, np.zeros((n_shown, n_actions), bool)]))
    policy = Categorical(logits=reference(torch.tensor(features).double()).masked_fill(hidden, -math.inf))
    log_p = policy.log_prob(torch.tensor(actions))
    z = torch.tensor((q - q.mean()) / q.std(ddof=1) if n_own > 1 else [0.0])
    gain = 2 * (z * (log_p[:n_own] - torch.tensor(log_b)).exp()).mean() + 0.3 * log_p[n_own:].mean()
    (-gain - 0.1 * policy.entropy().mean()).backward()
    assert_close(model.gradient, gradient_of(reference))


@each_path
@pytest.mark.parametrize("kind", [CATEGORICAL, GAUSSIAN])
@pytest.mark.parametrize("clip_range", [None, 0.2, math.inf])
@pytest.mark.parametrize("n_outputs", [1, 2, 7])
def test_a_head_gives_the_gradient_of_its_loss(backend, kind, clip_range, n_outputs):
    model, reference, rng = random_model(backend, [3, 20, n_outputs], kind == GAUSSIAN)
    inputs, weights = rng.standard_normal((150, 3), np.float32), rng.normal(size=150)
    targets = rng.integers(n_outputs, size=(150, 1)) if kind == CATEGORICAL else rng.normal(size=(150, n_outputs))
    targets = targets.astype(np.float32)
    policy = distribution(kind, reference(torch.tensor(inputs).double()))
    log_p = policy.log_prob(torch.tensor(targets[:, 0] if kind == CATEGORICAL else targets))
    loss, w = Loss(kind, targets, weights, ent_coef=0.1), torch.tensor(weights)
    gain = w * log_p
    if clip_range:
        log_b = log_p.detach() + torch.tensor(rng.normal(0, 0.3, 150))
        loss, ratio = loss._replace(log_b=log_b.numpy(), clip_range=clip_range), (log_p - log_b).exp()
        gain = torch.minimum(w * ratio, w * ratio.clamp(1 - clip_range, 1 + clip_range))
    (-(gain + 0.1 * policy.entropy()).mean()).backward()
    model.fit(inputs, loss, Descent(1, 150, 0.0, math.inf))
    assert_close(model.gradient, gradient_of(reference))


@each_path
@pytest.mark.parametrize("max_norm", [0.1, math.inf])
def test_descent_is_torchs_adam_with_clipping(backend, max_norm):
    model, reference, rng = random_model(backend, [5, 33, 17, 1])
    inputs, targets = rng.standard_normal((200, 5), np.float32), rng.standard_normal(200, np.float32)
    optimizer = torch.optim.Adam(reference.parameters(), 0.01, eps=1e-5)
    for _ in range(30):
        optimizer.zero_grad()
        ((reference(torch.tensor(inputs).double())[:, 0] - torch.tensor(targets)) ** 2 / 2).mean().backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), max_norm)
        optimizer.step()
    model.fit(inputs, squared_error(targets), Descent(30, 200, 0.01, max_norm))
    assert_close(parameters_to_vector(model.module.parameters()).detach(), parameters_to_vector(reference.parameters()))


def test_both_paths_take_the_same_minibatches():
    results = []
    for backend in "compiled", "torch":
        model, _, rng = random_model(backend, [4, 16, 1])
        inputs = rng.standard_normal((101, 4), np.float32)
        model.fit(inputs, squared_error(inputs[:, 0]), Descent(3, 32, 0.01, 0.5))
        assert model.parameters.adam_count == 3 * 4
        results.append(model(inputs))
    assert_close(*results)


@each_path
def test_a_gradient_that_is_not_finite_leaves_the_weights_alone(backend):
    model, _, _ = random_model(backend, [2, 8, 1])
    inputs = np.ones((4, 2), np.float32)
    before = model(inputs)
    with pytest.raises(se.UsageError, match="not finite"):
        model.fit(inputs, squared_error(np.full(4, np.nan)), Descent(1, 4, 0.1, 0.5))
    np.testing.assert_array_equal(model(inputs), before)


@each_path
def test_the_model_follows_weights_that_a_user_replaces(backend):
    model, _, _ = random_model(backend, [2, 8, 1])
    vector_to_parameters(torch.zeros(model.parameters.size), model.module.parameters())
    assert model(np.ones((1, 2))) == 0


def test_tanh_is_right_to_float32():
    x = np.concatenate([np.linspace(-12, 12, 100_001), [1e-20, 1e30, np.inf, -np.inf, np.nan]]).astype(np.float32)
    y = x.copy()
    apply_tanh(y)
    np.testing.assert_allclose(y, np.tanh(x.astype(np.float64)), rtol=5e-7)


@pytest.mark.parametrize("kind", [CATEGORICAL, GAUSSIAN])
def test_samples_follow_their_distribution(kind):
    rng, count, size = np.random.default_rng(0), 100_000, 1 if kind == CATEGORICAL else 2
    outputs = np.tile(np.array([0.5, -1, 0.3, -0.7], np.float32), (count, 1))
    noise = (rng.random if kind == CATEGORICAL else rng.standard_normal)((count, size))
    samples, log_probs = np.empty((count, size), np.float32), np.empty(count)
    draw(kind, NO_SPLITS, outputs.T.copy(), noise, samples, log_probs, np.empty((5, count)))
    policy = distribution(kind, torch.tensor(outputs))
    assert_close(log_probs, policy.log_prob(torch.tensor(samples).squeeze(1)))
    assert_close(np.array(measure(kind, NO_SPLITS, outputs.T.copy(), samples)), np.stack([log_probs, policy.entropy()]))
    if kind == CATEGORICAL:
        assert_close(np.bincount(samples[:, 0].astype(int)) / count, policy.probs[0], 0.01)
    else:
        assert_close(np.hstack([samples.mean(0), np.log(samples.std(0))]), outputs[0], 0.01)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6) | st.just([2] * 1200), st.integers(1, 100))
def test_several_categoricals_are_independent_in_draws_and_gradient(counts, n_rows):
    model, reference, rng = random_model("compiled", [3, 8, sum(counts)])
    actions, inputs = Actions(spaces.MultiDiscrete(counts)), rng.standard_normal((n_rows, 3), np.float32)
    allowed, splits = rng.random((n_rows, sum(counts))) < 0.7, actions.decoding.splits
    allowed[:, np.cumsum(counts) - 1] = True
    logits = reference(torch.tensor(inputs).double()).masked_fill(torch.tensor(~allowed), -1e30)
    samples, log_b = np.empty((n_rows, len(counts)), np.float32), np.empty(n_rows)
    noise, outputs = actions.noise(rng, n_rows), np.ascontiguousarray(logits.detach().T, np.float32)
    draw(CATEGORICAL, splits, outputs, noise, samples, log_b, np.empty((len(outputs) + 1, n_rows)))
    groups = [Categorical(logits=each) for each in logits.split(counts, 1)]
    inverse_cdf = [
        (group.probs.cumsum(1) <= torch.tensor(u)[:, None]).sum(1) for group, u in zip(groups, noise.T, strict=True)
    ]
    np.testing.assert_array_equal(samples.T, inverse_cdf)
    log_p = sum(group.log_prob(chosen) for group, chosen in zip(groups, inverse_cdf, strict=True))
    entropy = sum(group.entropy() for group in groups)
    assert_close(
        np.array([log_b, *measure(CATEGORICAL, splits, outputs, samples)]), torch.stack([log_p, log_p, entropy])
    )

    weights, log_b = rng.normal(size=n_rows), log_b + rng.normal(0, 0.1, n_rows)
    (-(torch.tensor(weights) * (log_p - torch.tensor(log_b)).exp() + 0.1 * entropy).mean()).backward()
    model.fit(
        inputs, Loss(CATEGORICAL, samples, weights, log_b, math.inf, 0.1, allowed, splits), Descent(1, 100, 0.0, 1.0)
    )
    assert_close(model.gradient, gradient_of(reference), 1e-4)


@pytest.mark.parametrize("activation", MODULES)
def test_an_activation_is_torchs_far_from_zero_too(activation):
    model, reference, _ = random_model("compiled", [1, 4, 1], activation=activation)
    for x in np.float32([-1e4, -30, -5, -1e-3, 1e-3, 5, 30, 1e4]).reshape(-1, 1, 1):
        leaf = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        reference(leaf).backward()
        assert_close(model(x), reference(leaf), 1e-3 if abs(x) > 100 else 1e-4)
        assert_close(model.backward(x, np.ones_like(x)), leaf.grad, 1e-3 if abs(x) > 100 else 1e-4)


def test_a_mean_far_outside_the_bounds_is_drawn_back():
    model, reference, rng = random_model("compiled", [3, 20, 2], with_log_std=True)
    inputs, limits = 5 * rng.standard_normal((150, 3), np.float32), np.array([[-0.1, 0.0], [0.2, np.inf]])
    mean, log_std = reference(torch.tensor(inputs).double()).chunk(2, dim=1)
    low, high = torch.tensor(limits)[:, None] + torch.stack([-log_std.exp(), log_std.exp()]).detach()
    outside = mean - mean.clamp(low, high).detach()
    assert 0.05 < (outside != 0).double().mean() < 0.95
    (0.3 * (outside**2).sum(1).mean() / 2).backward()
    loss = Loss(GAUSSIAN, inputs[:, :2].copy(), np.zeros(150), limits=limits, bound_coef=0.3)
    model.fit(inputs, loss, Descent(1, 150, 0.0, math.inf))
    assert_close(model.gradient, gradient_of(reference))


def test_exp_is_right_to_float64():
    x = np.concatenate([np.linspace(-700, 700, 100_001), [0, 1e-300, -800, -np.inf, np.nan]])
    y = x.copy()
    apply_exp(y)
    np.testing.assert_allclose(y, np.exp(x), rtol=1e-13)
