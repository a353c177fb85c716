"""A run's process for stock TensorFlow Federated."""
