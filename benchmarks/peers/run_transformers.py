"""What the Transformers library makes of some inputs: run_transformers.py MODEL INPUTS OUTPUT."""

import sys

import numpy as np
import torch
import transformers

name, inputs, output = sys.argv[1:]
x, model = np.load(inputs), transformers.AutoModel.from_pretrained(name).eval()
with torch.no_grad():
    if x.dtype.kind == "U":
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        batch = tokenizer(x.tolist(), padding=True, return_tensors="pt")
        mask = batch["attention_mask"][..., None]
        features = (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)
    else:
        more = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
        features = model(torch.tensor(x).permute(0, 3, 1, 2), **more).last_hidden_state[:, 0]
np.save(output, features.numpy())
