"""What the programs that run other programs share."""
