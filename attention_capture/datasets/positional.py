"""Laplacian eigenvectors as a positional encoding."""

import numpy as np
import torch
from scipy.sparse.linalg import ArpackError
from threadpoolctl import threadpool_limits
from torch_geometric.data import Data
from torch_geometric.transforms import AddLaplacianEigenvectorPE

from attngraph_store.errors import AttngraphError

from ..seeding import seeded

EIGENVECTORS = 16


def laplacian_encoding(edges: np.ndarray, size: int) -> np.ndarray:
    """PyG's encoding with its defaults, made repeatable. Tiny graphs are padded with zeros."""
    count = min(EIGENVECTORS, size - 1)
    transform = AddLaplacianEigenvectorPE(count, attr_name="encoding", rng=np.random.default_rng(0))
    data = Data(edge_index=torch.as_tensor(edges, dtype=torch.long), num_nodes=size)
    # Where eigenvalues repeat, even the rounding of a threaded sum changes which vectors come out.
    with seeded(0), threadpool_limits(1):
        try:
            encoding = transform(data).encoding.float().numpy()
        except ArpackError as error:
            raise AttngraphError(
                f"the Laplacian eigenvectors that dl needs were not found: {error}"
            ) from error
    return np.pad(encoding, ((0, 0), (0, EIGENVECTORS - count)))
