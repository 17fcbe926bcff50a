"""What holds from seed to seed: the stability of one model, and the difference between two."""
