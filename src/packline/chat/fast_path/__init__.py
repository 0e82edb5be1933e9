"""The fast path: render once for each shape of chat, and fill in the contents.

`grouping` sorts a batch's chats by shape. `trace` watches a shape's rendering, and learns which contents
would be treated just as the placeholders were. `shapes` fills in the chats that have such contents.
"""
