"""The Standard Equation: state what counts as good, and one teacher-student loop learns it."""

from se_envs.errors import UsageError
from se_rl.agent import Agent
from se_rl.batch import Batch
from se_rl.callbacks import CheckpointCallback, EvalCallback, TensorBoardCallback
from se_rl.divergences import FDivergence
from se_rl.experiences.adversary import Adversary
from se_rl.experiences.bonuses import Bonus, Elliptical, ForwardModel, RandomDistillation
from se_rl.experiences.constraint import Constraint
from se_rl.experiences.counts import VisitCounts
from se_rl.experiences.data import Data, SoftLabels, Unlabelled
from se_rl.experiences.demonstrations import Demonstrations, Mimic
from se_rl.experiences.discriminator import Discriminator
from se_rl.experiences.episode_return import EpisodeReturn
from se_rl.experiences.expectation import Expectation
from se_rl.experiences.expected_reward import ExpectedReward
from se_rl.experiences.fitness import Fitness
from se_rl.experiences.inferred import Inferred
from se_rl.experiences.intrinsic import Intrinsic
from se_rl.experiences.protocol import Experience, Score, mix
from se_rl.experiences.q_values import Advantage, ReplayQ, SoftQ
from se_rl.experiences.queries import Queried
from se_rl.experiences.returns import LogQ, Q
from se_rl.experiences.reward import Reward
from se_rl.experiences.rule import Rule
from se_rl.families.mixture import GaussianMixture
from se_rl.families.perceptrons import Classifier, Regressor
from se_rl.families.samplers import DiagonalMixture, Gaussian, Generator, LatentGaussian
from se_rl.families.table import Table
from se_rl.fitting.fit import Fit, fit
from se_rl.loading import load
from se_rl.schedule import Schedule
from se_rl.teacher import teacher
from se_rl.temperature import EntropyTarget, KLBudget

__all__ = [
    "Advantage",
    "Adversary",
    "Agent",
    "Batch",
    "Bonus",
    "CheckpointCallback",
    "Classifier",
    "Constraint",
    "Data",
    "Demonstrations",
    "DiagonalMixture",
    "Discriminator",
    "Elliptical",
    "EntropyTarget",
    "EpisodeReturn",
    "EvalCallback",
    "Expectation",
    "ExpectedReward",
    "Experience",
    "FDivergence",
    "Fit",
    "Fitness",
    "ForwardModel",
    "Gaussian",
    "GaussianMixture",
    "Generator",
    "Inferred",
    "Intrinsic",
    "KLBudget",
    "LatentGaussian",
    "LogQ",
    "Mimic",
    "Q",
    "Queried",
    "RandomDistillation",
    "Regressor",
    "ReplayQ",
    "Reward",
    "Rule",
    "Schedule",
    "Score",
    "SoftLabels",
    "SoftQ",
    "Table",
    "TensorBoardCallback",
    "Unlabelled",
    "UsageError",
    "VisitCounts",
    "fit",
    "load",
    "mix",
    "teacher",
]
