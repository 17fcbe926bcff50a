"""Speed and memory, against baselines in the same run. `python -m benchmarks --help` lists the parts."""
