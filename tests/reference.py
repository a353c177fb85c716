"""The rules of the manual for the 4-5-3 network with whole batches, in float64 NumPy."""

import numpy as np


def gradient(theta, x, y):
    """`theta` is flat, in the order of `model.get_weights()`."""
    w1, b1, w2, b2 = np.split(theta, [20, 25, 40])
    hidden = np.tanh(x @ w1.reshape(4, 5) + b1)
    error = np.exp(hidden @ w2.reshape(5, 3) + b2)
    error = (error / error.sum(1, keepdims=True) - np.eye(3)[y]) / len(y)
    back = error @ w2.reshape(5, 3).T * (1 - hidden**2)
    return np.concatenate(
        [(x.T @ back).ravel(), back.sum(0), (hidden.T @ error).ravel(), error.sum(0)]
    )


def run(
    name, theta, clients, schedule, *, unequal, mu, beta, rate, decay, weight_decay, clip, steps
):
    """Yields the cloud model and the aggregate after each round."""
    n = {i: len(y) for i, (_, y) in clients.items()}
    weighted = unequal == "weight"
    aggregate, h = theta, 0 * theta
    own, last, sizes_seen = dict.fromkeys(n, h), dict.fromkeys(n, 0), []
    for t, cohort in enumerate(schedule, 1):
        eta, models, sums = rate * decay ** (t - 1), [], 0
        cohort = sorted(cohort)
        for i in cohort:
            r = 1 if weighted else np.mean(list(n.values())) / n[i]
            r_hat = 1 if weighted else np.mean(sizes_seen or [n[i]]) / n[i]
            sizes_seen.append(n[i])
            w = theta
            for _ in range(steps):
                direction = (
                    gradient(w, *clients[i])
                    + {
                        "fedavg": 0,
                        "fedprox": mu * (w - theta),
                        "scaffold": r * h - own[i],
                        "scaffold_m": r * h - own[i],
                        "feddyn": r * (mu * (w - theta) - own[i]),
                        "adabest": -r_hat * own[i],
                    }[name]
                )
                w = w - eta * (
                    direction * min(1, clip / np.linalg.norm(direction)) + weight_decay * w
                )
            models.append(w)
            g, p = theta - w, n[i] / sum(n.values()) if weighted else 1 / len(n)
            if name.startswith("scaffold"):
                delta = g / (steps * eta) - r * h
                own[i] = own[i] + delta
                sums += p * (delta / r if name == "scaffold" else g / (steps * eta) - h)
            elif name == "feddyn":
                own[i], sums = own[i] + mu * g, sums + p * g
            elif name == "adabest":
                own[i], last[i] = own[i] / (t - last[i]) + mu * g, t
        by_size = weighted or name in ("fedavg", "fedprox")
        mean = np.average(models, axis=0, weights=[n[i] for i in cohort] if by_size else None)
        h = beta * (aggregate - mean) if name == "adabest" else h + sums
        aggregate, theta = mean, mean - h if name in ("feddyn", "adabest") else mean
        yield theta, aggregate
