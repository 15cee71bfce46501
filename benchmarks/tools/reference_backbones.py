"""Run the backbones of `transfer` in their publishers' own libraries, for the tests to compare with.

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
np.savez_compressed(sys.argv[1], resnet18=resnet.numpy(), dinov2=dino.numpy())
