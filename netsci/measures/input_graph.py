"""What measures share that set attention against the input graph."""

from ..core.graph import Graph
from ..core.undefined import NO_INPUT_GRAPH, require


def on_input_nodes(graph: Graph) -> Graph:
    """The graph without extra tokens such as [CLS]. It raises UndefinedError if there is no input graph."""
    require(graph.has_input_graph, NO_INPUT_GRAPH)
    return graph.without_extra_tokens
