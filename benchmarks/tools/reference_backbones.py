"""Run the backbones of `transfer` and `sentences` in their publishers' own libraries, for the tests to compare with.

python benchmarks/tools/reference_backbones.py tests/recordings/backbones.npz, with torch, timm and transformers.
"""

import sys

import numpy as np
import timm
import torch
import transformers

# Not square, and not of the size that either was trained on.
images = np.random.default_rng(0).standard_normal((1, 56, 70, 3), "f4")
with torch.no_grad():
    x = torch.from_numpy(images).permute(0, 3, 1, 2)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().forward_features(x).permute(0, 2, 3, 1)
    dino = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval()(x).last_hidden_state
    mobile = timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True).eval().forward_features(x)
found = {"resnet18": resnet.numpy(), "dinov2": dino.numpy(), "mobilenet": mobile.permute(0, 2, 3, 1).numpy()}

TEXTS = {
    "all-MiniLM-L6-v2": [
        "Why hasn't my TOP-UP (£20.50) gone through?!",
        "An unputdownable, naïve café-noir whodunnit",
        "He wrote 中文 and left...",
        "",
    ],
    "paraphrase-multilingual-MiniLM-L12-v2": [
        "Die Überweisungsbestätigung ist noch nicht angekommen.",
        "Почему моя карта не работает?",
        "我的包裹今天到了",
        "",
    ],
}
for name, texts in TEXTS.items():
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(f"sentence-transformers/{name}")
    model, means = transformers.AutoModel.from_pretrained(f"sentence-transformers/{name}").eval(), []
    for text in texts:
        with torch.no_grad():
            means.append(model(torch.tensor([tokenizer.encode(text)])).last_hidden_state[0].mean(axis=0).numpy())
    found |= {name: np.array(means), f"{name} texts": np.array(texts)}
np.savez_compressed(sys.argv[1], **found)
