"""The models that we train, with their datasets. Only this part of the package needs PyG."""

from ..errors import require_installed

require_installed("torch_geometric")
