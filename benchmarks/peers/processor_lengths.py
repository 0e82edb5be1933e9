"""Find each chat's length as other tools do: by running the model's processor on it.

python processor_lengths.py MODEL FILE PART PARTS
"""

import json
import os
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

from transformers import AutoProcessor
from transformers.image_utils import load_image

model, file, part, parts = sys.argv[1:]
processor, tokens = AutoProcessor.from_pretrained(model), 0
for line in Path(file).read_text().splitlines()[int(part) :: int(parts)]:
    messages = json.loads(line)["messages"]
    images = [
        load_image(str(Path(file).parent / each["path"])) for each in messages[0]["content"] if "path" in each
    ]
    text = processor.apply_chat_template(messages)
    tokens += len(processor(text=[text], images=[images], add_special_tokens=False)["input_ids"][0])
print(tokens)
