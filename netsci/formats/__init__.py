"""Tables as text, Markdown, HTML, CSV and JSON. Nothing here knows of attention."""
