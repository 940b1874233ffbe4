"""Hamiltonian Monte Carlo on many chains at once, around a normal approximation."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_wuq.models._logistic._posterior import LogisticPosterior

# A quarter of an orbit forgets the start.
ORBIT = math.pi / 2
# Outliers force short steps. Trajectories are then cut short, and the warm-up takes more rounds.
MOST_LEAPS, MOST_WARM_ROUNDS = 32, 12
ACCEPTANCE = 0.75


@dataclass
class Chains:
    """Chains in coordinates z, with parameters ``centre + z @ root``.

    A standard normal energy only rotates position into momentum, which is done exactly. Steps
    are limited by the rest of the energy alone, so a nearly normal posterior needs two or
    three per trajectory in any dimension.
    """

    posterior: LogisticPosterior
    rng: np.random.Generator
    step: float = 0.4

    def place(self, centre: np.ndarray, root: np.ndarray, points: np.ndarray) -> None:
        """Start or continue from these points, in new coordinates."""
        self.centre, self.root, self.points = centre, root, points
        self.value, self.gradient = self._energy(points, height=True)

    def warm(self) -> np.ndarray:
        """Tune the step while the chains travel three trajectories; return where they went."""
        travelled = 0.0
        visited: list[np.ndarray] = []
        while travelled < 3 and len(visited) < MOST_WARM_ROUNDS:
            acceptance = self._move()
            if acceptance > ACCEPTANCE / 2:
                # Short trajectories add up as the steps of a random walk do.
                travelled += min(self.step * MOST_LEAPS / ORBIT, 1) ** 2
            self.step = min(self.step * math.exp(1.5 * (acceptance - ACCEPTANCE)), ORBIT / 2)
            visited.append(self.points)
        return self.centre + np.vstack(visited[-3:]) @ self.root

    def run(self, n_rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the parameters visited, round after round, and the gradients there."""
        visited, gradients = [], []
        for _ in range(n_rounds):
            self._move()
            visited.append(self.points)
            gradients.append(self.gradient)
        return self.centre + np.vstack(visited) @ self.root, np.vstack(gradients)

    def _move(self) -> float:
        """Propose one trajectory per chain, and return the mean chance of acceptance."""
        n_leaps = min(math.ceil(ORBIT / self.step), MOST_LEAPS)
        # Short steps free the chains that are stuck.
        steps = min(self.step, ORBIT / n_leaps) * self.rng.uniform(0.7, 1.4, (len(self.points), 1))
        cos, sin = np.cos(steps), np.sin(steps)
        momentum = self.rng.standard_normal(self.points.shape)
        before = self.value + np.einsum("cd,cd->c", momentum, momentum) / 2
        points, rest = self.points, self.gradient @ self.root.T - self.points
        for leap in range(n_leaps):
            momentum -= (steps if leap else steps / 2) * rest
            points, momentum = cos * points + sin * momentum, cos * momentum - sin * points
            value, gradient = self._energy(points, height=leap == n_leaps - 1)
            rest = gradient @ self.root.T - points
        momentum -= steps / 2 * rest
        after = value + np.einsum("cd,cd->c", momentum, momentum) / 2
        chance = np.exp(np.minimum(before - after, 0))
        accepted = self.rng.random(len(chance)) < chance
        self.value = np.where(accepted, value, self.value)
        self.points = np.where(accepted[:, None], points, self.points)
        self.gradient = np.where(accepted[:, None], gradient, self.gradient)
        return float(chance.mean())

    def _energy(self, points: np.ndarray, *, height: bool) -> tuple[np.ndarray, np.ndarray]:
        return self.posterior.energy(self.centre + points @ self.root, height=height)
