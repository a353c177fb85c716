"""The thirteen recent rules in NumPy, for the 4-5-3 network, with gradients by differences."""

import numpy as np
from scipy.special import log_softmax, softmax

BODY = np.arange(43) < 25


def features(w, x):
    return np.tanh(x @ w[:20].reshape(4, 5) + w[20:25])


def logits(w, x):
    return features(w, x) @ w[25:40].reshape(5, 3) + w[40:]


def cross_entropy(z, y):
    return -log_softmax(z, axis=1)[np.arange(len(y)), y].mean()


def slope(loss, w):
    return np.array([(loss(w + step) - loss(w - step)) / 2e-6 for step in 1e-6 * np.eye(len(w))])


def unit(v):
    return v / (np.linalg.norm(v) + 1e-7)


def distilled(teacher, own, tau):
    gap = log_softmax(teacher / tau, axis=1) - log_softmax(own / tau, axis=1)
    return tau**2 * (softmax(teacher / tau, axis=1) * gap).sum(axis=1).mean()


def cosine(a, b):
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def direction(name, s, w, theta, x, y, own, sent):
    """v of one step. It updates FedSMOO's u_i in `own`."""

    def plain(at):
        return slope(lambda v: cross_entropy(logits(v, x), y), at)

    def others(at):
        return logits(at, x)[np.arange(3) != y[:, None]].reshape(-1, 2)

    def contrast(at):
        a = features(at, x)
        gap = cosine(a, features(own["p"], x)) - cosine(a, features(theta, x))
        return np.logaddexp(0, gap / s["tau"]).mean()

    if name == "fedlc":
        margins = s["tau"] * np.maximum(np.bincount(y, minlength=3), 1e-8) ** -0.25
        return slope(lambda v: cross_entropy(logits(v, x) - margins, y), w)
    g = plain(w)
    if name == "fedsmoo":
        e = s["rho"] * unit(g - own["u"] - sent)
        own["u"] = own["u"] + e - sent
        g = plain(w + e)
    elif "rho" in s:
        g = plain(w + s["rho"] * unit(g))
    if name in ("fedcm", "mofedsam"):
        return s["alpha"] * g + (1 - s["alpha"]) * sent
    if name in ("fedspeed", "fedsmoo", "fedacg"):
        return g + s["mu"] * (w - theta) - own["h"]
    if name == "fedgmt":
        pull = slope(lambda v: distilled(logits(sent, x), logits(v, x), s["tau"]), w)
        return g + s["gamma"] * pull - own["h"]
    if name == "fedntd":
        return g + s["beta"] * slope(lambda v: distilled(others(theta), others(v), s["tau"]), w)
    return g + s["mu"] * slope(contrast, w) if name == "moon" else g


def visit(name, s, theta, data, own, sent, rate, steps, decay):
    """The client's result. It updates the client's state in `own`."""

    def descend(w, count, moving=1, more=lambda w: 0):
        for _ in range(count):
            v = direction(name, s, w, theta, *data, own, sent)
            w = w - rate * moving * (v + more(w) + decay * w)
        return w

    if name == "fedrep":
        w = descend(np.where(BODY, theta, own["p"]), s["head_epochs"], ~BODY)
        own["p"] = descend(w, steps, BODY)
        return np.where(BODY, own["p"], theta)
    w = descend(theta, steps)
    if name == "ditto":
        own["p"] = descend(own["p"], s["personal_epochs"], more=lambda p: s["lam"] * (p - theta))
    if name == "moon":
        own["p"] = w
    if name in ("fedspeed", "fedsmoo", "fedgmt"):
        own["h"] = own["h"] + s["mu"] * (theta - w)
    return w


def run(name, s, theta, clients, schedule, rate, rate_decay, steps, decay):
    """After each round: the cloud model, and what scores each client."""
    zeros = 0 * theta
    states = {id_: {"h": zeros, "u": zeros, "p": theta} for id_ in clients}
    aggregate, h, sent = theta, zeros, theta if name == "fedgmt" else zeros
    by_size = name in ("fedgmt", "fedntd", "fedlc", "ditto", "fedrep", "moon")
    for cohort in schedule:
        work = sent, rate, steps, decay
        g = np.array([theta - visit(name, s, theta, clients[i], states[i], *work) for i in cohort])
        sizes = [len(clients[id_][1]) if by_size else 1 for id_ in cohort]
        before, aggregate = aggregate, theta - np.average(g, 0, sizes)
        if name == "qfedavg":
            f = np.array([cross_entropy(logits(theta, x), y) for x, y in map(clients.get, cohort)])
            d = f ** s["q"] + s["q"] * f ** (s["q"] - 1) * (g * g).sum(axis=1) / rate
            theta = theta - f ** s["q"] @ g / d.sum()
        elif name in ("fedspeed", "fedsmoo", "fedgmt"):
            h = h + g.sum(axis=0) / len(clients)
            theta = aggregate - h
        else:
            theta = aggregate + (s["lam"] if name == "fedacg" else 0) * (aggregate - before)
        if name in ("fedcm", "mofedsam"):
            sent = g.mean(axis=0) / (steps * rate)
        if name == "fedsmoo":
            sent = s["rho"] * unit(np.mean([states[id_]["u"] for id_ in cohort], axis=0))
        if name == "fedgmt":
            sent = s["alpha"] * sent + (1 - s["alpha"]) * theta
        scored, rate = aggregate if name == "fedacg" else theta, rate * rate_decay
        keeps = {"ditto": True, "fedrep": ~BODY}.get(name, False)
        yield theta, [np.where(keeps, own["p"], scored) for own in states.values()]
