"""Which node each element of each tensor belongs to, followed through the operations of a forward pass.

Its terms:

id: A whole number that stands for one node. High bits mark it as `GUESSED`, after fixed message passing, or
    `DOUBTED`, after an unknown operation. `PADDING` and `NOWHERE` are no nodes.
space: A block of ids for one set of nodes: the rows of an input, the patches of an image, tokens that the
    model added. A space that was made from another, as by merging patches, has `parents` there. The space
    that all go back to is their root.
places: A tensor's arrays of ids. Each broadcasts to the tensor, and has length 1 along axes where the node
    does not change. There is one for each way in which an element belongs to a node.
flow: All that is known of one tensor: its places, ancestry, gathers and trail.
rule: What one kind of operation does to places. `rules.py` lists the operations of each rule.
shortcut: The places that a kind of call gave before, by its function, shapes and operands' places. A like
    call skips the rules and `finding/` (`shortcuts.py`), so no call that may begin a trail or mix nodes has
    one.
gather: A pick of rows by an index, as in `x[edge_index[0]]`. It is kept, since it says which node each end
    of an edge is.
ancestry: The attention calls that a tensor descends from, with one bit for each. It shows which layers
    follow each other. A call's own is that of its weights and values, not of what it is added to.
"""
