"""Chats and documents to token ids and loss masks.

`encoder` is the way in. A template gives a chat's text and the span of each reply (`spans`, `yizhao`). A
layout ties those spans to control tokens (`layout`), and is filled in rather than rendered where that
is proven to give the same (`fast_path`). `masks` turns layouts into ids, with a trained flag for each.
"""
