"""Fine-tuning timm's ResNet-18 in a bare loop, with batch normalization frozen as ours is."""

import timm
import torch

import workloads


def main() -> None:
    args, on_gpu = workloads.arguments(), torch.cuda.is_available()
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True  # as in JAX
    work, device = args.workload, "cuda" if on_gpu else "cpu"
    x, y = (torch.tensor(array).to(device) for array in work.clients()[0])
    model = timm.create_model(f"hf-hub:{workloads.RESNET}", True, num_classes=workloads.CLASSES)
    model = model.to(device, memory_format=torch.channels_last).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), work.learning_rate, fused=True)
    clock = workloads.Clock()
    for _ in range(work.rounds):
        for batch in torch.randperm(len(x), device=device).split(work.batch_size):
            optimizer.zero_grad()
            logits = model(x[batch].permute(0, 3, 1, 2))
            (loss := torch.nn.functional.cross_entropy(logits, y[batch].long())).backward()
            optimizer.step()
        last = loss.item()  # which waits for a GPU
        clock.tick()
    workloads.report(args.output, clock, last, on_gpu=on_gpu, rounds=work.rounds - 1)


if __name__ == "__main__":
    main()
