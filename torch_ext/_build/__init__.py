"""Compiles the extension, and finds the copy that suits the running torch.

It imports nothing else of torch_ext, so that setup.py can load it alone.
"""
