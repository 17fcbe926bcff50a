"""PyG takes seconds to import, and only the built-in models need it."""

import subprocess
import sys

SCRIPT = """
import sys, torch, attention_capture
model, x = torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval(), torch.randn(2, 3, 4)
with attention_capture.record(model) as recording:
    model(x)
recording.save("run.h5", edge_index=torch.tensor([[0, 1], [1, 2]]))
recording.replay()
with attention_capture.intervene(model, masked_keys=[0]):
    model(x)
print([name for name in ("torch_geometric", "transformers", "timm", "peft") if name in sys.modules])
"""


def test_a_plain_model_is_recorded_and_changed_without_importing_any_model_library(tmp_path):
    finished = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (0, "[]\n"), finished.stderr
