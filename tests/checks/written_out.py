"""The built-in models on one graph, written out in dense double precision from a run file's arrays alone."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from attngraph_store.hdf5.reader import read_record


class WrittenOut:
    """SC, SL, DLB, DL, and SAT with a k-subtree GCN. `kept` narrows the sample to some of its nodes."""

    def __init__(self, path, sample=0, kept=None):
        record = read_record(path)
        self.arrays, self.config = record.arrays, record.provenance["config"]
        self.is_set = "node_features" in record.arrays
        self.of_graphs = self.is_set and record.provenance["metric"] != "balanced_accuracy"
        graph, nodes = record.graph.sample(sample), np.arange(record.graph.size)
        kept = np.ones(graph.size, bool) if kept is None else kept
        self.nodes = nodes[record.graph.sample_nodes(sample)][kept]
        adjacency = np.zeros((graph.size, graph.size))
        adjacency[tuple(graph.edges)] = 1
        self.adjacency = torch.tensor(adjacency[kept][:, kept])
        self.neighborhood = (self.adjacency + torch.eye(len(self.nodes))).clamp(max=1)
        scale = self.neighborhood.sum(1).rsqrt()
        self.gcn = scale[:, None] * self.neighborhood * scale

    def weight(self, name):
        return torch.tensor(self.arrays[f"weights/{name}"][...]).double()

    def linear(self, name, states):
        bias = self.weight(f"{name}.bias") if f"weights/{name}.bias" in self.arrays else 0
        return states @ self.weight(f"{name}.weight").T + bias

    def norm(self, name, states):
        mean, variance = self.weight(f"{name}.running_mean"), self.weight(f"{name}.running_var")
        standard = (states - mean) / (variance + 1e-5).sqrt()
        return standard * self.weight(f"{name}.weight") + self.weight(f"{name}.bias")

    def embedded(self, positions=None):
        if self.is_set:
            features = self.arrays["node_features"][...][self.nodes]
            states = sum(self.weight(f"embed.columns.{c}.weight")[v] for c, v in enumerate(features.T))
        else:
            parts = [
                self.arrays[f"features/{part}"][...] for part in ("values", "indices", "indptr", "shape")
            ]
            features = torch.tensor(sparse.csr_array(tuple(parts[:3]), tuple(parts[3])).toarray()).double()
            states = features @ self.weight("embed.weight") + self.weight("embed.bias")
        if "positional_encoding" in self.arrays:
            if positions is None:
                positions = self.arrays["positional_encoding"][...][self.nodes]
            name = "embed_positions" if self.is_set else "embed.positions"
            states = states + self.linear(name, torch.as_tensor(positions).double())
        if self.config.get("readout") == "cls":
            states[-1] = self.weight("token")
        return states

    def states(self, states, allowed=True, prior=False, silenced=(), gates=None):
        """After the last layer. `allowed` broadcasts to (queries, keys), and `gates` scale the weights."""
        allowed = torch.as_tensor(allowed).expand(len(states), len(states))
        for number in range(self.config["layers"]):
            on = torch.tensor([(number, head) not in silenced for head in range(self.config["heads"])])
            on = on[:, None, None] * (1 if gates is None else gates[number])
            name = f"layers.{number}"
            if self.config["variant"] == "sat":
                states = self.sat_layer(name, states, allowed, prior, on)
                continue
            name += ".mix" if self.is_set else ""
            if self.config["variant"] == "sc":
                remaining = self.gcn * allowed
                weights = (remaining * (self.gcn.sum(1) / remaining.sum(1))[:, None]).nan_to_num()
                states = states + self.linear(name, on[0] * weights @ states).relu()
            else:
                states = states + self.attend(name, states, states, allowed, prior, on).relu()
        return states

    def outputs(self, states, allowed=True, prior=False, silenced=(), gates=None):
        states = self.states(states, allowed, prior, silenced, gates)
        if self.of_graphs:
            pooled = {"cls": states[-1], "sum": states.sum(0), "mean": states.mean(0)}
            states = pooled[self.config["readout"]][None]
        if not self.is_set and self.config["variant"] != "sat":
            return self.linear("classify", states)
        head = "predict" if self.is_set else "classify"
        return self.linear(f"{head}.2", self.linear(f"{head}.0", states).relu())

    def attend(self, name, matched, states, allowed, prior, on):
        queries, keys, values = (
            self.linear(f"{name}.{part}", source).view(len(states), len(on), -1)
            for part, source in (("query", matched), ("key", matched), ("value", states))
        )
        logits = torch.einsum("ihd,jhd->hij", queries, keys) / queries.shape[2] ** 0.5
        if prior:
            logits = torch.zeros_like(logits)
        if self.config["variant"] == "sl":
            allowed = allowed & (self.neighborhood > 0)
        if self.config["variant"] == "dlb":
            hops = torch.tensor(shortest_path(sparse.csr_array(self.adjacency.numpy()), unweighted=True))
            closeness = torch.where(hops.isinf(), -1, 1 / hops).fill_diagonal_(0)
            logits = logits + self.weight("bias_strength") * closeness
        weights = logits.masked_fill(~allowed, -torch.inf).softmax(-1).nan_to_num() * on
        return self.linear(f"{name}.output", torch.einsum("hij,jhd->ihd", weights, values).flatten(1))

    def sat_layer(self, name, states, allowed, prior, on):
        depths = [states]
        for depth in range(self.config["k"]):
            gnn = f"{name}.extract.gnns.{depth}.layer"
            depths.append(
                (self.gcn @ self.linear(f"{gnn}.lin", depths[-1]) + self.weight(f"{gnn}.bias")).relu()
            )
        joined = torch.cat(depths, dim=1)
        if self.config["k"]:
            joined = self.norm(f"{name}.extract.norm", joined)
        matched = self.linear(f"{name}.extract.project", joined)
        attended = self.attend(f"{name}.attention", matched, states, allowed, prior, on)
        if self.config.get("readout") != "cls":
            attended = attended / (1 + self.adjacency.sum(1, keepdim=True)).sqrt()
        states = self.norm(f"{name}.first_norm", states + attended)
        fed_forward = self.linear(f"{name}.narrow", self.linear(f"{name}.widen", states).relu())
        return self.norm(f"{name}.second_norm", states + fed_forward)

    def influence(self):
        """A row for each node, or one for the graph."""
        jacobian = torch.autograd.functional.jacobian(
            lambda states: self.outputs(states).max(dim=1).values, self.embedded()
        )
        return jacobian.norm(dim=2).numpy()
