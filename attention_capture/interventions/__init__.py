"""A saved model run again, with parts of its attention changed."""
