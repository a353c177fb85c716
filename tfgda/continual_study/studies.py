"""The two studies (Varno's thesis, sections 5.6.3 and 5.6.4).

Each gives, for one seed, a function that runs a method and returns its validation and test scores.
"""

from collections.abc import Callable

import numpy as np

from tfgda.continual_study.learner import Learner, Method, Setting
from tfgda.data import splits
from tfgda_settings import Continual

Run = Callable[[Method, Setting], np.ndarray]


def episodes(learner: Learner, labels: np.ndarray, options: Continual, seed: int) -> Run:
    """Algorithm 2. Scores have the shape (2, episode, domain)."""
    assert options.episodes is not None
    domains = splits.dirichlet(labels, options.episodes, options.alpha[0], 0, seed)
    backbone = learner.random_backbone(seed)

    def run(method: Method, setting: Setting) -> np.ndarray:
        learner.start(backbone, method, setting.scale, seed)
        scores = []
        for rows in domains:
            learner.train(rows, setting.learning_rate, options.epochs, seed)
            scores.append(learner.scores(domains))
        return np.stack(scores, axis=1)

    return run


def similarity(learner: Learner, labels: np.ndarray, options: Continual, seed: int) -> Run:
    """Pretrains on one half and tunes a new head on the other. Scores have the shape (2, alpha)."""
    assert options.pretraining_learning_rate and options.pretraining_epochs
    transfers = []
    for alpha in options.alpha:
        source, target = splits.dirichlet(labels, 2, alpha, 0, seed)
        learner.start(learner.random_backbone(seed), Method("xavier", False), 1.0, seed)
        learner.train(source, options.pretraining_learning_rate, options.pretraining_epochs, seed)
        transfers.append((learner.model.backbone.get_weights(), target))

    def run(method: Method, setting: Setting) -> np.ndarray:
        scores = []
        for backbone, target in transfers:
            # Another seed, or a Xavier head would start where the source head did.
            learner.start(backbone, method, setting.scale, seed ^ 1 << 31)
            learner.train(target, setting.learning_rate, options.epochs, seed)
            scores.append(learner.scores([target])[:, 0])
        return np.stack(scores, axis=1)

    return run
