"""FedAvg as a bare PyTorch loop, with no simulator around it."""

import torch

import workloads
from peers.torch_models import Network


def main() -> None:
    args, on_gpu = workloads.arguments(), torch.cuda.is_available()
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True  # as in JAX
    work, device = args.workload, "cuda" if on_gpu else "cpu"
    clients, network = work.clients(), Network(work, args.precision).to(device)
    tensors = [[torch.tensor(array).to(device) for array in client] for client in clients]
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimizer = torch.optim.SGD(weights, work.learning_rate, foreach=True)
    cloud, clock = [weight.detach().clone() for weight in weights], workloads.Clock()
    for _ in range(work.rounds):
        cohort = [tensors[client] for client in torch.randperm(len(clients))[: work.cohort]]
        mean, rows = list(map(torch.zeros_like, cloud)), sum(len(x) for x, _ in cohort)
        for x, y in cohort:
            for _ in range(work.epochs):
                for batch in torch.randperm(len(x), device=device).split(work.batch_size):
                    optimizer.zero_grad()
                    network.loss(x[batch], y[batch]).backward()
                    optimizer.step()
            with torch.no_grad():
                torch._foreach_add_(mean, weights, alpha=len(x) / rows)
                torch._foreach_copy_(weights, mean if x is cohort[-1][0] else cloud)
        cloud = mean
        if on_gpu:
            torch.cuda.synchronize()
        clock.tick()
    loss = network.score(*clients[0])
    workloads.report(args.output, clock, loss, on_gpu=on_gpu, rounds=work.rounds - 1)


if __name__ == "__main__":
    main()
