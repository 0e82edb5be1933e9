"""datatrove's MinHash with its default settings, for dedup.py. Prints how many texts go.

    python benchmarks/peers/datatrove_minhash.py CORPUS_FOLDER SCRATCH_FOLDER WORKERS

It stops at the list of those to remove, without the step that would copy the others.
"""

import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup.minhash import (
    MinhashConfig,
    MinhashDedupBuckets,
    MinhashDedupCluster,
    MinhashDedupSignature,
)
from datatrove.pipeline.readers import JsonlReader

if __name__ == "__main__":
    corpus, scratch, workers = sys.argv[1], sys.argv[2], int(sys.argv[3])
    signatures, buckets, removed = (f"{scratch}/{name}" for name in ("signatures", "buckets", "removed"))
    steps = [
        ([JsonlReader(corpus), MinhashDedupSignature(signatures)], workers),
        ([MinhashDedupBuckets(signatures, buckets)], MinhashConfig().num_buckets),
        ([MinhashDedupCluster(buckets, removed)], 1),
    ]
    for number, (pipeline, tasks) in enumerate(steps):
        LocalPipelineExecutor(pipeline, tasks, workers, f"{scratch}/logs{number}", start_method="fork").run()
    print(sum(file.stat().st_size // 4 for file in Path(removed).glob("*.remove")))
