"""Attention weights, found where they multiply the values.

Its terms:

trail: The steps from a product of queries and keys to the tensor at hand, and the stage that they have
    reached. Fused functions need none: `fused.py` reads their arguments.
formula: A long trail's steps as queries, keys, a scale, a cap and added terms (`formulas.py`). It counts
    once it has given every weight that the model applied.
logits: Queries, keys and a bias, from a fused call or a formula, which give any rows without the others.
band: A mask and bias that are a rule: causal, a window, slopes, and keys that are padding (`bands.py`).
suspect: A module that has computed weights between nodes, or mixed nodes in some other way, and has no site
    so far.
shadow: What writes in place would have left in a block of memory without content. A view, a slice or
    `.data` of that memory takes it into its trail (`in_place.py`).
application: The operation in which weights meet values: a matrix product, or a scatter of weighted
    messages.
ends: The ids that the queries, and those that the keys, run over.
lines: The nodes of dense attention. A line is a list of queries and a list of keys: a text, a padded graph
    or a window. Matrices over the same line are its heads. Lines that share a token are saved as pairs,
    once the model is seen to average its copies (`shared_tokens.py`).
pairs: The nodes of attention on edges: a query and a key for each edge.
folding: How a model has laid lines and heads out on its own axes, and the way back.
found: One attention call in a standard shape, with the means to redo it. `record` keeps it, and `intervene`
    makes a site of it.
"""
