"""Text that is generated about images and sound, against one eager pass for each sample alone."""

import numpy as np
import pytest
import torch
import transformers
from own.generating import assert_saved, eager, matrices_of, node_data

IMAGE = [49] * 4


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def llava():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(image_size=8, patch_size=4, **sizes),
        text_config=transformers.LlamaConfig(
            vocab_size=50, eos_token_id=None, initializer_range=0.5, **sizes
        ),
        image_token_index=49,
        image_seq_length=4,
    )
    return transformers.LlavaForConditionalGeneration(config).eval()


@pytest.mark.parametrize("options", [None, {}, {"num_beams": 2, "num_return_sequences": 2}], ids=str)
def test_each_text_has_its_own_images(recorded, options):
    model, images, texts = llava(), torch.randn(3, 3, 8, 8), []
    ids = torch.tensor([[0, 0, 0, 0, 1, *IMAGE, 5, 6], [1, *IMAGE, 7, *IMAGE, 8]])
    inputs = {"input_ids": ids, "pixel_values": images, "attention_mask": (ids > 0).long()}

    def call():
        if options is None:
            model(**inputs)
            texts.extend(ids)
        else:
            texts.extend(
                model.generate(**inputs, max_new_tokens=3, suppress_tokens=[0, 49], **options)[:, :-1]
            )

    run, plain = recorded(model, call), eager(model)
    assert run.samples == len(texts)
    for sample, text in enumerate(texts):
        own = images[:1] if sample < len(texts) / 2 else images[1:]
        output = plain(input_ids=text[text > 0][None], pixel_values=own, output_attentions=True)
        assert_saved(run, sample, matrices_of(output), first_layer=2)
        seen = plain.model.vision_tower(own, output_attentions=True).attentions[1][:, 0]
        saved = run.graph(layer=1, head=0, sample=sample)
        np.testing.assert_allclose(saved.to_numpy(), torch.block_diag(*seen), atol=1e-5)
        is_patch = saved.node_data["patch_row"] >= 0
        assert saved.node_data["image"][is_patch].tolist() == np.repeat(range(len(own)), 4).tolist()


def test_a_text_without_an_image_keeps_its_place(recorded):
    model, ids = llava(), torch.tensor([[1, 5, 6, 7, 8], [1, *IMAGE]])
    with pytest.warns(UserWarning, match="vision_tower.*cannot be matched"):
        run = recorded(model, lambda: model(input_ids=ids, pixel_values=torch.randn(1, 3, 8, 8)))
    assert [node_data(run, sample)["token_id"].tolist() for sample in (0, 1)] == ids.tolist()
    assert_saved(run, 0, matrices_of(eager(model)(input_ids=ids[:1], output_attentions=True)))


def test_image_features_that_are_put_in_by_hand(recorded):
    model, image, ids, texts = llava(), torch.randn(1, 3, 8, 8), torch.tensor([[1, *IMAGE, 5]]), []

    def answer():
        rows = model.get_input_embeddings()(ids)
        rows[ids == 49] = model.get_image_features(image).pooler_output[0]
        texts.append(model.generate(inputs_embeds=rows, max_new_tokens=3, suppress_tokens=[49]))

    run = recorded(model, answer)
    text = torch.cat([ids, texts[0][:, :-1]], 1)
    own = eager(model)(input_ids=text, pixel_values=image, output_attentions=True)
    assert_saved(run, 0, matrices_of(own), first_layer=2)
    assert node_data(run, 0)["token_id"].tolist() == [-1] * 5 + text[0].tolist()


def whisper():
    sizes = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 3}
    config = transformers.WhisperConfig(
        vocab_size=50, num_mel_bins=4, d_model=16, max_source_positions=6, init_std=0.3, **sizes | tokens
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    languages = {
        "is_multilingual": True,
        "lang_to_id": {"<|en|>": 4, "<|de|>": 5},
        "_from_model_config": False,
    }
    suppressed = {"begin_suppress_tokens": None, "suppress_tokens": [0, 2], "no_timestamps_token_id": 49}
    model.generation_config.update(allow_custom_entries=True, **languages | suppressed)
    return model


@pytest.mark.parametrize(
    "options", [{}, {"num_beams": 2}, {"temperature": (0.0, 1.0), "logprob_threshold": 0.0}], ids=str
)
def test_each_clip_is_one_sample_and_its_frames_have_their_time(recorded, options):
    model, audio, outputs = whisper(), torch.randn(2, 4, 12), []
    options |= {"max_new_tokens": 3, "return_dict_in_generate": True}
    run = recorded(model, lambda: outputs.append(model.generate(audio, **options)))
    assert run.samples == 2
    for sample, text in enumerate(outputs[0].sequences):
        own = eager(model)(audio[sample, None], decoder_input_ids=text[None, :-1], output_attentions=True)
        assert_saved(run, sample, matrices_of(own))
    data = node_data(run, 1)
    np.testing.assert_allclose(data["time"], [0, 0.02, 0.04, 0.06, 0.08, 0.1] + [np.nan] * 5)
    assert data["part"].tolist() == ["prompt"] * 9 + ["answer"] * 2


def test_long_audio_has_a_sample_for_each_window(recorded):
    model, audio = whisper(), torch.randn(2, 4, 24)
    model.generation_config.update(no_timestamps_token_id=40)
    mask = (torch.arange(24) < torch.tensor([[12], [24]])).long()
    run = recorded(
        model, lambda: model.generate(audio, attention_mask=mask, max_new_tokens=2, return_timestamps=True)
    )
    clips = run.input_graph.sample_data["clip"]
    assert clips[:2].tolist() == [0, 1] and run.samples > 2
    for sample, clip in enumerate(clips):
        column = round(node_data(run, sample)["time"][0] * 100)
        window = torch.nn.functional.pad(audio[clip, :, : mask[clip].sum()], (0, 12))[
            None, :, column : column + 12
        ]
        own = eager(model).model.encoder(window, output_attentions=True).attentions[0][0, 0]
        np.testing.assert_allclose(run.graph(layer=0, head=0, sample=sample).to_numpy(), own, atol=1e-5)


def test_the_frames_of_a_waveform_have_their_time(recorded):
    convolutions = {"conv_dim": (4, 4), "conv_stride": (8, 4), "conv_kernel": (8, 4)}
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**convolutions | sizes))
    run = recorded(model, lambda: model(torch.randn(2, 160)))
    np.testing.assert_allclose(node_data(run, 1)["time"], np.arange(5) * 32 / 16_000)
