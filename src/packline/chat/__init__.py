"""Chats to token ids and loss masks.

A template gives a chat's text and the span of each reply (`jinja`, `spans`, `yizhao`). A layout ties those
spans to control tokens (`layout`), and is filled in rather than rendered where that is safe (`shapes`).
`encoder` turns layouts into ids and a trained flag for each token.
"""
