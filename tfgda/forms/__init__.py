"""Other ways to compute what stock Keras layers do, which are faster on some devices."""
