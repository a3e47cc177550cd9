"""Finite Markov decision processes as tables, with exact solvers."""

import dataclasses

import numpy as np

from se_envs.errors import UsageError, number, whole_number


@dataclasses.dataclass(frozen=True, eq=False)
class FiniteMDP:
    """An episode ends on entering a terminal state, whose value is 0.

    A policy is a table of probabilities [state, action]. A `gamma` must be below 1, and knows no time limit.
    """

    transitions: np.ndarray
    """[state, action, next state]"""
    rewards: np.ndarray
    """[state, action, next state]"""
    start: np.ndarray
    terminal: np.ndarray
    costs: np.ndarray | None = None
    """Of arriving in each state."""

    def values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """V[state]"""
        return np.linalg.solve(self._flow(policy, gamma), (policy * self._mean_rewards()).sum(1))

    def q_values(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """Q[state, action]"""
        return self._mean_rewards() + gamma * self._live_transitions() @ self.values(policy, gamma)

    def expected_return(self, policy: np.ndarray, gamma: float) -> float:
        """J, the discounted return from the start distribution."""
        return self.start @ self.values(policy, gamma)

    def occupancy(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """μ[state] = Σ_t γ^t P(x_t = state), not normalised, and 0 on terminal states."""
        return np.linalg.solve(self._flow(policy, gamma).T, self.start) * ~self.terminal

    def optimal_policy(self, gamma: float) -> np.ndarray:
        """A deterministic optimal policy, by policy iteration."""
        n_states, n_actions, _ = self.transitions.shape
        actions = np.zeros(n_states, np.int64)
        while True:
            policy = np.eye(n_actions)[actions]
            q = self.q_values(policy, gamma)
            # Rounding must not swap equally good actions for ever.
            improvable = q.max(1) - q[np.arange(n_states), actions] > 1e-12 * np.abs(q).max()
            if not improvable.any():
                return policy
            actions = np.where(improvable, q.argmax(1), actions)

    def episode_totals(self, policy: np.ndarray, max_steps: int) -> tuple[float, float]:
        """The expected return and cost of an episode that is cut at `max_steps`, not discounted."""
        moves, here, visits = self._moves(policy), self.start, np.zeros(len(self.start))
        for _ in range(whole_number("max_steps", max_steps)):
            visits, here = visits + here, here @ moves
        pairs = visits[:, None] * policy
        return float(np.vdot(pairs, self._mean_rewards())), float(np.vdot(pairs, self._mean_costs()))

    def optimal_return(self, budget: float | None = None) -> float:
        """The best expected return, not discounted, with an expected cost of at most `budget`.

        It is the linear program over how often each action is taken in each state (Altman, 1999).
        """
        from scipy.optimize import linprog  # Importing it would slow down every `gym.make`.

        n_states = len(self.start)
        leaving = np.eye(n_states)[:, None] - self._live_transitions()
        limits = (None, None) if budget is None else (self._mean_costs().reshape(1, -1), [number("budget", budget)])
        solution = linprog(-self._mean_rewards().ravel(), *limits, leaving.reshape(-1, n_states).T, self.start)
        if not solution.success:
            within = "" if budget is None else f" within a budget of {budget}"
            raise UsageError(f"No policy is sure to end an episode{within}, so there is no best return.")
        return -solution.fun

    def _mean_costs(self) -> np.ndarray:
        return self._live_transitions() @ (np.zeros(len(self.start)) if self.costs is None else self.costs)

    def _live_transitions(self) -> np.ndarray:
        return self.transitions * ~self.terminal[:, None, None]

    def _mean_rewards(self) -> np.ndarray:
        return np.einsum("xyz,xyz->xy", self._live_transitions(), self.rewards)

    def _flow(self, policy: np.ndarray, gamma: float) -> np.ndarray:
        """I − γ P under the policy."""
        if number("gamma", gamma, 0, 1) == 1:
            raise UsageError("The exact solvers need gamma below 1.")
        return np.eye(len(self.start)) - gamma * self._moves(policy)

    def _moves(self, policy: np.ndarray) -> np.ndarray:
        """P[state, next state] under the policy."""
        shape = self.transitions.shape[:2]
        if np.shape(policy) != shape or not np.allclose(np.sum(policy, 1), 1, atol=1e-5):
            raise UsageError(f"A policy is a table of shape {shape} whose rows sum to 1; got {np.shape(policy)}.")
        return np.einsum("xy,xyz->xz", policy, self._live_transitions())
