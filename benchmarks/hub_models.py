"""Trained models from the Hugging Face hub, with inputs like those that they are meant for."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import timm
import torch
import transformers
from skimage import data

SENTENCES = (
    "A warm, funny and thoroughly engaging film.",
    "The train to Hamburg leaves at a quarter past nine, unless the drivers are still on strike.",
    "Terrible.",
    "How many people live in Berlin?",
    "She rebuilt the engine twice before she found the cracked gasket.",
    "Prices rose by 3.4% in March, the fastest pace since 2011.",
    "I would not watch it again, even if you paid me.",
    "Whales are mammals, and breathe air.",
)
TOKENS = 24
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket")  # these come with scikit-image
RATE = 16_000
VOWELS = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480), (570, 840, 2410))  # formants, Hz


class FirstOutput(torch.nn.Module):
    """The logits or the last hidden state, without a cache."""

    def __init__(self, net: Any) -> None:
        super().__init__()
        self.net = net

    def forward(self, values: torch.Tensor, attention_mask: torch.Tensor | None = None) -> Any:
        return (self.net(values) if attention_mask is None else self.net(values, attention_mask=attention_mask))[0]


def build(name: str, loader: str) -> Any:
    if loader == "timm":
        return timm.create_model(f"hf_hub:{name}", pretrained=True)
    net = getattr(transformers, loader).from_pretrained(name)
    net.config.use_cache = False
    return FirstOutput(net.get_encoder() if loader == "WhisperModel" else net)


def text(name: str) -> tuple[torch.Tensor, ...]:
    """Two sentences, padded to one length."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    sentences = random.sample(SENTENCES, 2)
    batch = tokenizer(sentences, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt")
    return batch["input_ids"], batch["attention_mask"]


def vision(name: str) -> tuple[torch.Tensor, ...]:
    """A square from a photograph, standardised as for ImageNet."""
    photo = torch.from_numpy(getattr(data, random.choice(PHOTOS))()).permute(2, 0, 1)[None] / 255
    side = int(0.9 * min(photo.shape[2:]))
    top, left = (random.randrange(size - side) for size in photo.shape[2:])
    square = torch.nn.functional.interpolate(photo[..., top : top + side, left : left + side], 224, mode="area")
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (((square - mean) / deviation).contiguous(),)


def audio(name: str) -> tuple[torch.Tensor, ...]:
    """A second of synthetic vowels, through the model's own feature extractor."""
    sound = np.concatenate([_vowel() for _ in range(4)])
    sound += np.random.normal(0, 0.002, sound.size)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    return (extractor(sound, sampling_rate=RATE, return_tensors="pt")[extractor.model_input_names[0]].float(),)


def _vowel() -> np.ndarray:
    pitch, formants, times = random.uniform(100, 220), random.choice(VOWELS), np.arange(RATE // 4) / RATE
    harmonics = np.arange(pitch, 4000, pitch)[:, None]
    loudness = sum(1 / (1 + ((harmonics - formant) / 80) ** 2) for formant in formants)
    return np.asarray(0.1 * np.hanning(times.size) * (loudness * np.sin(2 * np.pi * harmonics * times)).sum(0))
