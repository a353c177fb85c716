"""BERT, DistilBERT, RoBERTa, ViT and DINOv2, from the files of the Transformers library.

keras-hub converts these too, but its vision models cannot be cut or frozen by block, and its BERT
has another GELU than the source.
"""
