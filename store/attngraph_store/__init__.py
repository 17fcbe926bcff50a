"""Run files in, plain records out, and back. Internal: users reach it through netsci and attention_capture.

Nothing is imported here, so that `attngraph --help` does not wait for NumPy, SciPy and h5py.
"""
