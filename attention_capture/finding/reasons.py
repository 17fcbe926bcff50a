"""Why a module was left out, or why its layer is in doubt. Users read these, in warnings and in the file."""

_ADAPTER = "record(model, adapters=...) can say how to get its weights"

CHANNELS = "it attends between channels, not between nodes, as channel attention and linear attention do"
NO_SOFTMAX = f"it mixes nodes by weights that depend on the data and come from no softmax; {_ADAPTER}"
NOT_APPLIED = f"its softmax could not be followed to a product with the values; {_ADAPTER}"
POOLING = "it pools nodes by weights that depend on the data, and its queries are no nodes"
UNKNOWN_KEYS = (
    "it attends to keys that come from no input of the recording, such as learned memory or a key-value "
    "cache that was filled before the with block"
)
UNEVEN_HEADS = f"its heads do not all run over the same queries and keys; {_ADAPTER}"
REPEATED_QUERIES = f"one node asks several queries in one head; {_ADAPTER}"
SHARED_TOKEN = f"a token asks in several of its windows, and was not seen to average the answers; {_ADAPTER}"
SKEWED = f"its logits are rearranged so that a row cannot be traced to one query; {_ADAPTER}"
OTHER_PRODUCT = f"its weights do not give the output that it computed; {_ADAPTER}"
NEGATIVE = "the weights that it applies are partly negative, and a run holds no such weights"
NESTED = "it runs on nested tensors: give the model a padded batch"
UNSEEN = (
    "it ran no attention that can be read: it may be linear, fused or of an unknown kind. In place of a "
    "kernel such as flash-attn, call torch's scaled_dot_product_attention, which in transformers is "
    f'attn_implementation="sdpa"; or {_ADAPTER}'
)
SCRIPTED = "it is TorchScript, which cannot be looked into"
OTHER_SAMPLES = "its nodes cannot be matched to the first layer's samples: record its part of the model alone"

TWO_INPUTS_APART = (
    "queries and keys come from different inputs of one length, and are taken to be different nodes, as in "
    "cross attention. record(model, same_nodes=...) states which it is"
)
TWO_INPUTS_ALIKE = (
    "queries and keys come from different inputs of one length, and are taken to be the same nodes. If that "
    "is cross attention, its diagonal and products mean nothing. record(model, same_nodes=...) states "
    "which it is"
)
FIRST_AXIS = (
    f"nothing shows whether the first axis holds samples or heads, and it is read as samples; {_ADAPTER}"
)
IN_PIECES = f"one softmax is applied in several products, which are saved as separate layers; {_ADAPTER}"
BATCH_STATISTICS = (
    "batch norm ran in train mode, so this is the attention of a training step, in which the samples of a "
    "batch affect each other. For that of predictions, call model.eval()"
)


def random_in(name: str, is_training: bool) -> str:
    if is_training:
        return (
            f"the model ran in train mode, where dropout or other noise (first in {name}) makes its "
            "attention random: call model.eval() before recording"
        )
    return (
        f"{name} applies dropout even after model.eval(), which makes attention random: set its rate to 0, "
        "or make it depend on self.training"
    )


def lost_in(cause: str) -> str:
    return f"its nodes could not be followed through {cause}, so their order is assumed; {_ADAPTER}"


def closed_kernel(name: str, readable: str) -> str:
    return (
        f"it runs the kernel {name}, which cannot be looked into: load the model with "
        f'attn_implementation="{readable}", or call model.set_attn_implementation("{readable}")'
    )


def failed(error: Exception) -> str:
    cause = str(error).partition("\n")[0]
    return f"reading it failed ({type(error).__name__}: {cause}); {_ADAPTER}"


class UnreadableError(Exception):
    """Attention was found and cannot be saved. The message is the reason."""
