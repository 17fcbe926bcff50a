"""Users' tables of nodes and edges."""
