"""How a memory bound is shared out between the matrices that are kept and the blocks being worked on."""

import weakref

from attngraph_store.matrices.matrix import BLOCK_ENTRIES
from attngraph_store.support.errors import TooLargeError
from attngraph_store.support.resources import format_size, parse_size

DEFAULT_MEMORY = "2GB"

_BYTES_A_NODE = 6000  # Krylov bases, the sampled graph for communities, a stripe of hop distances
_NEGLIGIBLE = 64 * 10**6  # less than the interpreter takes


class Workspace:
    """Half of `memory` may hold matrices between passes. The rest is for blocks and their temporaries."""

    def __init__(self, memory: float | str, nodes: int) -> None:
        self.memory = parse_size(memory)
        if _BYTES_A_NODE * nodes > max(self.memory, _NEGLIGIBLE):
            raise TooLargeError(
                f"analysing {nodes} nodes needs at least {format_size(_BYTES_A_NODE * nodes)}, and the bound "
                f"is {format_size(self.memory)}: raise it with --memory"
            )
        self.spare = self.memory // 2
        # Recomputing rows, and still more multiplying matrices, runs at full speed only on many rows at once.
        self.block_entries = min(max(BLOCK_ENTRIES, 32 * nodes), self.memory // 256)
        self.panel_entries = min(max(4 * BLOCK_ENTRIES, 1024 * nodes), self.memory // 64)

    @property
    def room(self) -> int:
        """The bytes of temporaries that fit beside what is kept."""
        return max(self.spare + self.memory // 4, _NEGLIGIBLE // 4)

    def reserve(self, size: int, owner: object) -> None:
        """Count `size` bytes as taken for as long as `owner` lives."""
        self.spare -= size
        weakref.finalize(owner, self._release, size)

    def _release(self, size: int) -> None:
        self.spare += size
