"""A client's local training: a compiled Keras model and its optimizer as pure functions."""
