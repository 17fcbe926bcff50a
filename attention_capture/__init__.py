"""Get attention out of torch: train a graph transformer or record any model, and save what it attended to."""

import lazy_loader

from .errors import require_installed

require_installed("torch")

# __init__.pyi lists the public names. Only the built-in models import PyG, which takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
