"""The report as one self-contained page. Each section is text, tables, and charts in Vega-Lite."""
