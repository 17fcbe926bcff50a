"""A model that PEFT has wrapped."""

import numpy as np
import peft
import pytest
from checks.test_intervene import IDS, tiny
from transformers import AutoModelForCausalLM

from attention_capture import record


@pytest.mark.filterwarnings("ignore:nodes are named by token id")
def test_the_last_states_of_a_lora_model_are_those_of_the_model_within(tmp_path):
    plain, found = tiny("llama", head=AutoModelForCausalLM), []
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2)  # a new adapter adds zero
    for model in (plain, peft.get_peft_model(tiny("llama", head=AutoModelForCausalLM), config).eval()):
        with record(model) as recording:
            model(input_ids=IDS[:1])
        recording.save(tmp_path / "run.h5", overwrite=True)
        found.append(recording.replay().influence_rows(np.arange(5), seed=0))
    assert found[1] == pytest.approx(found[0], rel=1e-4)
