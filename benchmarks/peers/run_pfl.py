"""FedAvg in pfl. Under torchrun, the processes share the cohort, and any GPU."""

import os
from typing import Any

import torch

ON_GPU = torch.cuda.is_available()
if ON_GPU:
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True  # as in JAX
    # pfl gives each process a card of its own, and NCCL refuses two on one.
    os.environ["LOCAL_RANK"], join = "0", torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda **_: join("gloo")

# ruff: noqa: E402
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

import workloads
from peers.torch_models import Network


class Clock(TrainingProcessCallback):
    def __init__(self) -> None:
        self.times = workloads.Clock()

    def after_central_iteration(self, *args: Any, **kwargs: Any) -> tuple[bool, Metrics]:
        if ON_GPU:
            torch.cuda.synchronize()
        self.times.tick()
        return False, Metrics()


def main() -> None:
    args = workloads.arguments()
    clients = args.workload.clients()
    device = "cuda" if ON_GPU else "cpu"
    tensors = [(torch.tensor(x).to(device), torch.tensor(y).long().to(device)) for x, y in clients]
    sampler = get_user_sampler("minimize_reuse", list(range(len(clients))))
    data = FederatedDataset(lambda user: Dataset(tensors[user], user_id=str(user)), sampler)
    network = Network(args.workload, args.precision).to(device)
    model = PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0))
    clock = Clock()
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=args.workload.rounds,
            evaluation_frequency=10**6,
            train_cohort_size=args.workload.cohort,
            val_cohort_size=None,
        ),
        SimulatedBackend(data, None),
        model,
        NNTrainHyperParams(
            local_batch_size=args.workload.batch_size,
            local_num_epochs=args.workload.epochs,
            local_learning_rate=args.workload.learning_rate,
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        loss, rounds = network.score(*clients[0]), len(clock.times) - 2
        workloads.report(args.output, clock.times, loss, on_gpu=ON_GPU, rounds=rounds)


if __name__ == "__main__":
    main()
