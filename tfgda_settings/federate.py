"""The settings of a federation, with their defaults and their help."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from tfgda_settings import federate_checks, realism, recipes
from tfgda_settings.declaring import setting
from tfgda_settings.federate_checks import ALGORITHMS, AUTO, DATA, EACH, FEW_CLIENTS, MOST_NAMED
from tfgda_settings.parts import Chain, Part
from tfgda_settings.training import OPTIMIZERS, Training
from tfgda_settings.values import Values

_OWN = "Unset: the compiled model's, or else"


def _part(name: str, example: str, more: str = "", **options: Any) -> Any:
    usage = f"{', '.join(realism.KNOWN[name])} or none, with any settings as in '{example}'.{more}"
    return setting(None, usage, known=realism.KNOWN[name], **options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Federate(Training):
    name, contender = "federate", "algorithm"

    data: str = setting("digits", f"{DATA[0].upper()}{DATA[1:]}.", objects=True)
    test_data: str | None = setting(
        None, "The test set. Unset: the data's own, or else a fifth of its rows.", objects=True
    )
    client_column: str | None = setting(None, "The column of a table that says whose each row is.")
    label_column: str | None = setting(None, "The column or feature to predict.")
    time_column: str | None = setting(None, "For survival: the time to the event or to censoring.")
    event_column: str | None = setting(None, "For survival: 1 for an event, and 0 for censoring.")
    text_column: str | None = setting(
        None, "The column or feature of texts. Without a label, the next character is predicted."
    )
    image_column: str | None = setting(None, "The column of a table that lists image files.")
    image_folder: str | None = setting(None, "Where their paths start. Unset: beside the table.")
    group_column: str | None = setting(
        None,
        "Rows that agree here, such as a patient's, stay in one split. The --client_column holds "
        "out whole clients.",
    )
    split_column: str | None = setting(
        None, "It says train, validation or test. Unset: any column that only says so."
    )
    drop_columns: tuple[str, ...] = setting((), "Those not to use, with commas between.")
    categorical_columns: tuple[str, ...] = setting((), "Those whose numbers are only codes.")
    rarest_category: int | None = setting(
        None,
        "A client tells nothing of what fewer rows or groups have. Unset: 1, or 5 for a server.",
        sign="above",
    )
    column_names: tuple[str, ...] = setting((), "For tables without a header, with commas between.")
    encoding: str | None = setting(None, "Of text tables, such as cp1252. Unset: UTF-8.")
    subset: str | None = setting(None, "Of a SQLite file that holds several, such as digits_only.")
    folders: str | None = setting(None, "What the top folders of images are.", "classes", "clients")
    image_size: int | None = setting(
        None,
        "The side to which image files are resized. Unset: 32, or the backbone's.",
        sign="above",
    )
    task: str | None = setting(None, "Unset: by the labels.", "classification", "regression")
    test_share: float | None = setting(None, "Of each client's own rows. Unset: 0.2.", sign="above")
    validation_share: float | None = setting(
        None, "Of each client's own rows. Unset: 0.15.", sign="at least"
    )
    class_weight: str | None = setting(None, "balanced, or weights of classes as in 'yes=5,no=1'.")
    positive_label: str | None = setting(
        None,
        "Of two classes, for AUPRC. Unset: 1, yes, true or the rarer. A threshold such as '>0', "
        "or a list, makes two classes of a table's labels.",
    )
    baselines: bool | None = setting(
        None,
        "Also train each client alone, and on all rows pooled. Unset: for a table of up to "
        f"{MOST_NAMED} clients.",
    )
    folds: int | None = setting(
        None, "Cross-validate in so many folds, so that every row is tested.", sign="above"
    )
    leave_out: tuple[str, ...] | None = setting(
        None, f"Also train without this client, and score it. '{EACH}' takes all in turn."
    )

    model: str | None = setting(
        "mlp",
        "linear, mlp, cnn, nam (an additive model), gru (for characters) or a .keras file. For a "
        f"table also {AUTO}, which chooses between linear and mlp, and is the default unless you "
        "say how to train.",
        objects=True,
    )
    exact: bool | None = setting(
        None,
        "Solve --model=linear from the clients' sums, without an --algorithm. Unset: for a table, "
        "unless you say how to train.",
    )
    backbone: str | None = setting(
        None,
        f"A preset or a .keras file to adapt, in place of --model. Unset: for texts with labels, "
        f"{recipes.TEXT_BACKBONE}.",
        objects=True,
    )
    lora: int | None = setting(
        None, "The rank of adapters that train and travel in place of the backbone.", sign="above"
    )
    max_tokens: int | None = setting(
        None, "Keep only so many of each text. Unset: longer ones are refused.", sign="above"
    )
    method: Part | None = setting(
        None,
        f"For --backbone: {', '.join(recipes.FEDERATED.known)}, with any settings as in "
        f"'fast(batch_norm=train)'. Unset: {recipes.CLASS_MEANS}, or entame with --lora.",
        known=recipes.FEDERATED.known,
    )
    features: str | None = setting(
        None, "The layer to cut after. Unset: the one before the backbone's head."
    )
    normalization: str | None = setting(None, "In mlp or cnn. Unset: none.", "batch", "group")
    local_layers: tuple[str, ...] = setting(
        (), "Layers that stay at the clients: head, a name or BatchNormalization."
    )
    tuning_epochs: int | None = setting(
        None, "Score each client again after so much tuning.", sign="above"
    )
    augmentation: bool = setting(False, "Mirror and shift training images, as for CIFAR.")
    algorithm: tuple[Part, ...] = setting(
        (federate_checks.USUAL_ALGORITHM,),
        f"{', '.join(ALGORITHMS)} or module:Class, with any settings as in "
        "'adabest(mu=0.02,beta=0.9,unequal=rescale)'. It is adabest by default for a table, on a "
        "frozen backbone, with --baselines and under --privacy.",
        known=ALGORITHMS,
    )

    clients: int | None = setting(
        100,
        "Among how many the rows are dealt, unless the data has its own.",
        sign="above",
        condition=True,
    )
    validation_clients: int | None = setting(
        None,
        "How many more are held out. Unset: a tenth of --clients, or none if the data has a "
        "validation split.",
        sign="at least",
    )
    partition: str | None = setting(
        "dirichlet", "How rows are dealt.", "iid", "dirichlet", "shards", condition=True
    )
    alpha: float | None = setting(
        0.3,
        "For dirichlet: the smaller, the fewer classes a client has.",
        sign="above",
        condition=True,
    )
    shards_per_client: int | None = setting(
        2, "For shards: the runs of sorted rows that a client gets.", sign="above", condition=True
    )
    size_sigma: float | None = setting(
        0.0,
        "For iid and dirichlet: sigma of log-normal client sizes.",
        sign="at least",
        condition=True,
    )
    clients_per_round: int | None = setting(
        None,
        f"How many are drawn for a round. Unset: 10, or all of up to {FEW_CLIENTS} natural ones.",
        sign="above",
    )
    cohorts: str | None = setting(None, "The cohorts.csv of a tfgda-server, to simulate its run.")
    rounds: int = setting(100, "How many rounds to run.", sign="above")
    local_epochs: int | None = setting(
        5, "A client's passes over its data in a round.", sign="above"
    )
    local_steps: int | None = setting(
        None, "A client's steps in a round, in place of epochs.", sign="above"
    )
    batch_size: int = setting(45, "The examples in a local step.", sign="above")
    fill_last_batch: bool = setting(False, "Fill a short batch from the client's own rows.")
    optimizer: Part | None = setting(
        None, f"{', '.join(OPTIMIZERS)}, as in 'sgd(momentum=0.9)'. {_OWN} sgd.", known=OPTIMIZERS
    )
    learning_rate: float | None = setting(
        None,
        f"Of the clients. {_OWN} what adastride finds, or 0.1 for sgd and Keras's for the others; "
        "less for a backbone that trains.",
        sign="above",
    )
    learning_rate_decay: float = setting(
        0.998, "The factor on the rate from one round to the next.", sign="above"
    )
    weight_decay: float | None = setting(None, f"Of the clients. {_OWN} 1e-4.", sign="at least")
    global_clipnorm: float | None = setting(
        None, f"The limit on a step's global gradient norm; 0 for none. {_OWN} 10.", sign="at least"
    )

    server_optimizer: Part | None = _part("server_optimizer", "adam(learning_rate=0.01)")
    aggregator: Chain = _part(
        "aggregator", "trimmed_mean(share=0.3)", " Join stages as in 'norm_bound+secure_sum'."
    )
    privacy: Part | None = _part(
        "privacy", "adaptive(epsilon=8)", " rows protects each row, and the others each client."
    )
    compression: Part | None = _part("compression", "top_k(share=0.04)")
    attack: Part | None = _part("attack", "sign_flip(scale=10)", condition=True)
    attackers: float | None = setting(
        None, "The share of the clients that --attack. Unset: 0.2.", condition=True
    )
    conditions: Part | None = _part(
        "conditions", "synchronous(dropout=0.1,speed_sigma=1,deadline=30)"
    )

    validation_freq: int = setting(
        1, "Score the validation and test data every so many rounds.", sign="above"
    )
    monitor: str | None = setting(
        None,
        "Keep the best round by this, such as val_accuracy. Unset: val_loss for a table or "
        "with --baselines, and otherwise the last round.",
    )
    scored: str | None = setting(
        None,
        "The model to score and save. Unset: the algorithm's choice.",
        *("aggregate", "cloud", "average"),
    )
    keep_client_models: bool = setting(
        False, "Keep each client's latest model, and score their mean and the running average."
    )

    lowering: str = setting(
        "auto", "How rounds are compiled.", "auto", "xla", "graph", "mixed", "vmap", "eager"
    )
    chunk_size: int | None = setting(
        None, "How many clients train at once. Unset: what suits the device.", sign="above"
    )
    precision: str | None = setting(None, "Of training. Unset: the model's own.", "bfloat16")
    state_device_gb: float | None = setting(
        None, "For clients' state on a GPU. Unset: a quarter of its memory.", sign="at least"
    )
    state_memory_gb: float | None = setting(
        None, "For that in the host's memory. Unset: a sixteenth.", sign="at least"
    )
    state_disk_gb: float | None = setting(
        None, "For the rest, in --state_dir. Unset: all that is free.", sign="at least"
    )
    state_dir: str | None = setting(
        None, "A folder on a local disk. Unset: that for temporary files."
    )
    coordinator: str | None = setting(
        None, f"HOST:PORT of process 0 of several, or {AUTO} under Slurm or MPI."
    )
    processes: int | None = setting(None, "How many processes share the run.", sign="above")
    process_id: int | None = setting(None, "This one's number, from 0.", sign="at least")

    @classmethod
    def _settle(cls, values: Values) -> None:
        federate_checks.settle(values)

    def note_personal(self, algorithms: Sequence[Any]) -> None:
        """If one has personal models, all that are compared with it get the same test rows."""
        if self.default.kept("personal_models") or any(one.personalizes for one in algorithms):
            self.default.constants["personal_models"] = True

    @property
    def hides_clients(self) -> bool:
        """Whether privacy protects whole clients, and not their rows."""
        return bool(self.privacy) and not realism.hides_rows(self.privacy)

    @property
    def only_masks(self) -> bool:
        """Whether the aggregator is a secure sum alone, which suits any sum."""
        return [part.name for part in self.aggregator or ()] == ["secure_sum"]

    @property
    def personal(self) -> bool:
        """Whether clients end with models of their own."""
        given = self.local_layers or self.tuning_epochs or self.baselines
        return bool(given or self.default.used.get("personal_models"))

    @property
    def per_client(self) -> bool:
        """Whether each client has test rows of its own."""
        return self.clients is None or self.personal
