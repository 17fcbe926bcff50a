# The public names. __init__.py imports each from its module when it is first used.

from .errors import AttngraphError, MeasureError, RunFileError, TooLargeError, UndefinedError, UsageError
from .graph import AttentionGraph
from .importing.arrays import from_arrays
from .importing.importer import import_attention
from .measures.centrality import (
    concentration,
    hubs_and_authorities,
    in_strength,
    pagerank,
    row_entropy,
)
from .measures.communities import communities, score_partition
from .measures.homophily import homophily
from .measures.locality import attention_between_classes, attention_by_hop, nonneighbor_ratio
from .measures.motifs import motif_recovery, readout_attention
from .measures.nulls import label_agreement_null, modularity_null
from .measures.patterns import pattern
from .measures.recovery import structure_recovery
from .measures.references import reference_profile
from .measures.self_loops import self_loop_mass
from .measures.similarity import similarity
from .measures.sinks import reference_nodes
from .measures.spectra import laplacian_spectrum, singular_values, spectrum, stable_rank
from .multilayer.communities import layer_communities
from .multilayer.heads import head_roles
from .multilayer.persistence import persistence
from .multilayer.profile import layer_profile
from .multilayer.recovery import head_recovery
from .multilayer.routes import routes
from .plots.dynamics import plot_dynamics
from .plots.figures import plot
from .report.html.page import html_report
from .reproduction.output import reproduce
from .run import Run, load
from .seeds.compare import compare
from .seeds.comparison import Comparison
from .seeds.contrast import contrast
from .seeds.stability import stability
from .study import average_runs
from .tables.metrics import metrics
from .tables.nodes import node_table
from .verification.checks import verify
from .verified.verification import Verification

__all__ = [
    "AttentionGraph",
    "AttngraphError",
    "Comparison",
    "MeasureError",
    "Run",
    "RunFileError",
    "TooLargeError",
    "UndefinedError",
    "UsageError",
    "Verification",
    "attention_between_classes",
    "attention_by_hop",
    "average_runs",
    "communities",
    "compare",
    "concentration",
    "contrast",
    "from_arrays",
    "head_recovery",
    "head_roles",
    "homophily",
    "html_report",
    "hubs_and_authorities",
    "import_attention",
    "in_strength",
    "label_agreement_null",
    "laplacian_spectrum",
    "layer_communities",
    "layer_profile",
    "load",
    "metrics",
    "modularity_null",
    "motif_recovery",
    "node_table",
    "nonneighbor_ratio",
    "pagerank",
    "pattern",
    "persistence",
    "plot",
    "plot_dynamics",
    "readout_attention",
    "reference_nodes",
    "reference_profile",
    "reproduce",
    "routes",
    "row_entropy",
    "score_partition",
    "self_loop_mass",
    "similarity",
    "singular_values",
    "spectrum",
    "stability",
    "stable_rank",
    "structure_recovery",
    "verify",
]
