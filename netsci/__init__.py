"""Network science on saved attention. Nothing here needs torch."""

from attngraph_store.errors import AttngraphError, UndefinedError

from .arrays import from_arrays
from .graph import AttentionGraph
from .importing.importer import import_attention
from .measures.centrality import (
    concentration,
    hubs_and_authorities,
    in_strength,
    pagerank,
    reference_nodes,
    row_entropy,
)
from .measures.communities import communities, score_partition
from .measures.homophily import homophily
from .measures.locality import attention_between_classes, attention_by_hop, nonneighbor_ratio
from .measures.motifs import motif_recovery, readout_attention
from .measures.nulls import label_agreement_null, modularity_null
from .measures.patterns import pattern
from .measures.references import reference_profile
from .plots.dynamics import plot_dynamics
from .seeds.comparison import Comparison, compare
from .seeds.stability import stability
from .verification.checks import verify
from .verification.results import Verification
from .measures.recovery import structure_recovery
from .measures.self_loops import self_loop_mass
from .measures.similarity import similarity
from .measures.spectra import laplacian_spectrum, singular_values, spectrum, stable_rank
from .plots.figures import plot
from .reproduction.output import reproduce
from .run import Run, load
from .study import average_runs
from .tables.metrics import metrics
from .tables.nodes import node_table

__all__ = [
    "AttentionGraph",
    "AttngraphError",
    "Run","Comparison","Verification","compare","stability","verify","plot_dynamics","pattern","reference_profile","label_agreement_null","modularity_null",
    "UndefinedError",
    "attention_between_classes",
    "attention_by_hop",
    "average_runs",
    "communities",
    "concentration",
    "from_arrays",
    "homophily",
    "hubs_and_authorities",
    "import_attention",
    "in_strength",
    "laplacian_spectrum",
    "load",
    "metrics",
    "motif_recovery",
    "node_table",
    "nonneighbor_ratio",
    "pagerank",
    "plot",
    "readout_attention",
    "reference_nodes",
    "reproduce",
    "row_entropy",
    "score_partition",
    "self_loop_mass",
    "similarity",
    "singular_values",
    "spectrum",
    "stable_rank",
    "structure_recovery",
]
