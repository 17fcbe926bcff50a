"""The options that say how a user's tables are read."""

from typing import Annotated

from typer import Option

IdColumn = Annotated[
    str | None, Option(metavar="NAME", help="The nodes' ids. By default id, node_id, node or name.")
]
LabelColumn = Annotated[
    str | None, Option(metavar="NAME", help="The nodes' classes. By default label, class or y.")
]
SplitColumn = Annotated[
    str | None, Option(metavar="NAME", help="Holds train, val and test. By default split.")
]
FeatureColumns = Annotated[
    str | None,
    Option(metavar="NAME,...", help="What to train on; * matches any text. By default all numbers."),
]
EdgeColumns = Annotated[
    str | None,
    Option(
        metavar="SOURCE,TARGET", help="The edges' ends. With no header they are column_1, column_2 and so on."
    ),
]
Unlabelled = Annotated[
    str | None,
    Option(
        metavar="VALUE,...",
        help="Labels that mean none. By default -1 and NA among whole numbers; '' for none.",
    ),
]
Decimal = Annotated[
    str | None, Option(metavar=".|,", help="The tables' decimal mark. The other may group thousands.")
]
