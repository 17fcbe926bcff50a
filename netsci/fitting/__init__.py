"""The layer product, calibrated against measured rows of true influence. docs/fitted.md gives the method."""
