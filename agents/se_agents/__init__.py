"""Named algorithms. Each is a choice of (f, D, α, β) for the teacher in `se_rl`."""

from se_agents.contextual import NeuralBandit
from se_agents.evolution import EvolutionStrategies
from se_agents.imitation import AdversarialImitation, BehaviourCloning, DAgger, Distillation, GuidedPolicyGradient
from se_agents.off_policy import AWR, MPO, SoftActorCritic, SoftQ
from se_agents.on_policy import ConstrainedPolicyGradient, IntrinsicReward, PolicyGradient, RLAsInference
from se_agents.online import (
    Exp3,
    Exp3IX,
    Exp4,
    ExponentiatedGradient,
    FixedShare,
    MultiplicativeWeights,
    OptimisticHedge,
    self_play,
)
from se_agents.recipes.adversarial import FGAN, GAN, PPOGAN, WGAN
from se_agents.recipes.convex import Lasso, LinearSVM
from se_agents.recipes.latent import (
    ExpectationMaximisation,
    PosteriorRegularisation,
    UnifiedEM,
    VariationalEM,
    WakeSleep,
)
from se_agents.recipes.supervised import (
    ActiveLearning,
    Augmentation,
    KnowledgeDistillation,
    RewardAugmentedMLE,
    Reweighting,
    SelfSupervisedMLE,
    SupervisedMLE,
)
from se_agents.recipes.tables import BayesianInference, MaximumEntropy, RegularisedBayes
from se_agents.recipes.transformations import DenoisingScore, DensityRatio, EvolutionarySearch, VariationalBound

__all__ = [
    "AWR",
    "FGAN",
    "GAN",
    "MPO",
    "PPOGAN",
    "WGAN",
    "ActiveLearning",
    "AdversarialImitation",
    "Augmentation",
    "BayesianInference",
    "BehaviourCloning",
    "ConstrainedPolicyGradient",
    "DAgger",
    "DenoisingScore",
    "DensityRatio",
    "Distillation",
    "EvolutionStrategies",
    "EvolutionarySearch",
    "Exp3",
    "Exp3IX",
    "Exp4",
    "ExpectationMaximisation",
    "ExponentiatedGradient",
    "FixedShare",
    "GuidedPolicyGradient",
    "IntrinsicReward",
    "KnowledgeDistillation",
    "Lasso",
    "LinearSVM",
    "MaximumEntropy",
    "MultiplicativeWeights",
    "NeuralBandit",
    "OptimisticHedge",
    "PolicyGradient",
    "PosteriorRegularisation",
    "RLAsInference",
    "RegularisedBayes",
    "RewardAugmentedMLE",
    "Reweighting",
    "SelfSupervisedMLE",
    "SoftActorCritic",
    "SoftQ",
    "SupervisedMLE",
    "UnifiedEM",
    "VariationalBound",
    "VariationalEM",
    "WakeSleep",
    "self_play",
]
