"""The tables and figures of the Attention Graphs paper, from saved runs."""
