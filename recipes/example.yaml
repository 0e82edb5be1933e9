# Forty model-written chats and a tiny tokenizer. Paths start at this file's folder.
name: example
sources:
  - path: ../examples/chats.jsonl
tokenizer:
  path: ../examples/tokenizer.model
chat:
  template: chatml
pack:
  length: 256
output:
  path: ../out/example
max_rejected: 0.05 # the last chat has no reply, to show how a record is rejected
store: ../.packline
airflow:
  schedule: "@daily"
  tags: [example]
