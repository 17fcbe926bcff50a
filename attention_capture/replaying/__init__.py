"""A model run again, with parts of its attention changed or its gradients taken."""
