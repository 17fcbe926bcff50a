"""Network science on saved attention. Nothing here needs torch."""

import lazy_loader

# __init__.pyi lists the public names. Importing them all would delay every command.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
