"""The loss by which one model learns from another (Hinton et al., 2015)."""

from keras import ops

from federated.weights import Tensor


def distillation(teacher: Tensor, student: Tensor, tau: float) -> Tensor:
    """For each row of these logits, τ²·KL(σ(teacher/τ) ‖ σ(student/τ))."""
    log_p, log_q = ops.log_softmax(teacher / tau), ops.log_softmax(student / tau)
    return tau * tau * ops.sum(ops.exp(log_p) * (log_p - log_q), axis=-1)
