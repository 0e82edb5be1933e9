"""python split_names_judge.py FOLDER…    prints the splits that `datasets` finds in each folder, as JSON"""

import json
import sys

from datasets.data_files import get_data_patterns

print(json.dumps([sorted(map(str, get_data_patterns(folder))) for folder in sys.argv[1:]]))
