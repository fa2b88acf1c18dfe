"""The layers. PyG generates their message passing from the comments that end in `_type:`.

Pickled layers hold the names of these modules.
"""
