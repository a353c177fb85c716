"""A trial's task and set-up as the server holds them, with no rows, or a site, with its own."""

from typing import Any

import numpy as np

from federated.data.rows import TRAIN, Rows
from federated.deployment import forms
from federated.experiment.backbone import Backbone
from federated.experiment.labels import Labels
from federated.experiment.learner import Learner
from federated.experiment.setup import Setup
from federated.experiment.task import Deal, Owned, Task
from tfgda_settings import Federate


class AgreedTask(Task):
    """Its labels and encoding are those of all sites. `counts` are of each class."""

    def __init__(
        self,
        options: Federate,
        rows: Rows,
        deal: Deal,
        form: forms.Form,
        counts: Any,
        encoding: Any,
        backbone: Backbone | None = None,
    ) -> None:
        self.options, self.rows, self.backbone, self.encoding = options, rows, backbone, encoding
        self._natural, y = [deal], forms.stand_in_labels(form, counts)
        self.labels = Labels(Rows(None, y, np.full(len(y), TRAIN), roles=rows.roles), options)

    def inputs(self, training: Owned) -> tuple[np.ndarray, Any]:
        return self.encoding.apply(self.rows.x), self.encoding


class AgreedSetup(Setup):
    def __init__(
        self, task: AgreedTask, x: np.ndarray, learner: Learner, class_weights: dict[int, float]
    ) -> None:
        self.options, self.task, self.deal, self.alone = task.options, task, task.deal(0), False
        self.x, self.encoding, self.learner, self.class_weights = (
            x,
            task.encoding,
            learner,
            class_weights,
        )
        self.seen = self.deal.validation if task.options.privacy else self.deal.train
