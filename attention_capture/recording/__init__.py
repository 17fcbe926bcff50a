"""Attention out of any torch model, without changing it.

Its terms:

pass: One call of the model. Within `generate()`, or a method of a wrapper, each step is one.
episode: Passes that are saved together: those that share a key-value cache or a call of `generate()`, with
    the encoders whose output they read.
step, text: A step is the tokens that a pass read together. Each token goes on from the latest one that it
    may see, so they form trees. A text is a path in them, picked by what `generate()` returned.
mark: An input that may tell padding or documents apart, such as lengths or position ids. It counts only
    where the prior bears it out.
guest: A thread that calls the model, other than the one that opened the block. It is traced during its
    call, and for all of `generate()` (`threads.py`).
mixer: A module that mixed nodes and was left out, with the reason.
outline: A call with its nodes and prior, and no weights. Every call has one, so a recording of a part is
    numbered as a whole one is. `choosing/` forecasts which weights may be wanted, and `save` picks among
    those.
spool: The temporary file where weights wait for `save`.
layer, part, chain: The calls of one module are a layer, with a part for each graph or generated token that
    it ran on alone. Layers that read each other's output, on the same nodes, are a chain, which the file
    calls a stack.
layout: The ids of an episode in the run's order, each with its sample and sequence. Texts that share nodes
    have one each.
account: The comparison of the layouts with the passes, before anything is written. It refuses, or names the
    remainders.
"""
