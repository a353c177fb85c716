"""FedAvg in Flower's simulation engine, with a Ray worker on each core."""

import functools
import os

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

import workloads
from peers.torch_models import Network


@functools.cache
def resources(name: str) -> tuple[Network, list[tuple[torch.Tensor, torch.Tensor]]]:
    """Built once in each worker, so that rounds pay for neither the data nor the network."""
    torch.set_num_threads(1)
    workload = workloads.WORKLOADS[name]
    data = [(torch.from_numpy(x), torch.from_numpy(y).long()) for x, y in workload.clients()]
    return Network(workload), data


def train(workload: workloads.Workload, message: Message, context: Context) -> Message:
    network, data = resources(workload.name)
    x, y = data[int(context.node_config["partition-id"])]
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(network.parameters(), lr=workloads.LEARNING_RATE)
    for _ in range(workload.epochs):
        for rows in torch.randperm(len(y)).split(workload.batch_size):
            optimizer.zero_grad()
            network.loss(x.index_select(0, rows), y.index_select(0, rows)).backward()
            optimizer.step()
    reply = {
        "arrays": ArrayRecord(network.state_dict()),
        "metrics": MetricRecord({"num-examples": len(y)}),
    }
    return Message(RecordDict(reply), reply_to=message)


def main() -> None:
    args = workloads.arguments()
    client, server = ClientApp(), ServerApp()
    client.train()(functools.partial(train, args.workload))

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        network, clock = Network(args.workload), workloads.Clock()
        strategy = FedAvg(
            fraction_evaluate=0.0,
            min_train_nodes=args.workload.population,
            min_available_nodes=args.workload.population,
        )
        result = strategy.start(
            grid,
            ArrayRecord(network.state_dict()),
            num_rounds=args.workload.rounds,
            evaluate_fn=lambda round_, *_: clock.tick() if round_ else None,
        )
        network.load_state_dict(result.arrays.to_torch_state_dict())
        workloads.report(args.output, clock, network.score(*args.workload.clients()[0]))

    config = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0.0},
        "init_args": {"num_cpus": len(os.sched_getaffinity(0)), "include_dashboard": False},
    }
    run_simulation(server, client, args.workload.population, backend_config=config)


if __name__ == "__main__":
    # By its import name, so that Ray's workers import `resources` and keep its cache.
    from peers import run_flower

    run_flower.main()
