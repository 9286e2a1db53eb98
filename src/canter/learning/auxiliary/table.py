"""The auxiliary objectives that Canter's settings turn on."""

from canter.config.config import Config
from canter.learning.auxiliary.base import Auxiliary
from canter.learning.auxiliary.cloning_loss import Cloning
from canter.learning.auxiliary.gail import Discriminator
from canter.learning.auxiliary.lagrangian import Cost, Smoothness, cost_discount
from canter.learning.auxiliary.novelty import Curiosity, RandomDistillation
from canter.learning.auxiliary.objectives import Objectives
from canter.policy.architecture import Architecture

_BONUSES = {"rnd": RandomDistillation, "curiosity": Curiosity}


def objectives_for(config: Config, architecture: Architecture) -> Objectives:
    settings, members = config.algorithm, list[Auxiliary]()
    if settings.bonus:
        bonus = _BONUSES[settings.bonus]
        members.append(bonus(architecture, settings.bonus_weight, settings.discount))
    if settings.gail_weight:
        members.append(Discriminator(architecture, settings.gail_weight, settings.discount))
    if config.run.demonstrations is not None and settings.cloning_weight:
        members.append(Cloning(architecture, settings.cloning_weight, share=settings.cloning_share))
    if settings.cost_limit is not None:
        members.append(Cost(architecture, 1.0, cost_discount(settings)))
    if settings.smoothness is not None:
        members.append(Smoothness(architecture, 1.0))
    return Objectives(tuple(members), settings.task_weight if settings.learns_rewards else 1.0)
