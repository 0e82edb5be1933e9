"""Clear what killed runs leave outside the store's and the output's files: uploads, and temporary folders."""

import re

from packline.cleanup.sweep import Sweep
from packline.errors import PacklineError
from packline.output.history.folder import RUN_ID
from packline.output.history.names import FINGERPRINT
from packline.storage import Place
from packline.storage.disk import DiskPlace
from packline.storage.temporary import abandoned_folders
from packline.store.shards import KINDS

# Other programs may be uploading below the same prefix.
_OURS = re.compile(
    rf"({FINGERPRINT.pattern}|runs/{RUN_ID})/.+|({'|'.join(KINDS)})/[0-9a-f]{{2}}/[0-9a-f]{{32}}\..+"
)


def clear_uploads(folder: Place, sweep: Sweep) -> None:
    """Abort the uploads to a store or an output that have been idle for too long."""
    try:
        for upload in folder.unfinished_uploads():
            if _OURS.fullmatch(upload.file.name) and sweep.has_expired([upload.file]):
                sweep.abort(folder, upload)
    except PacklineError:
        sweep.notes.add(
            f"Could not clear the unfinished uploads to {folder}. Allow s3:ListBucketMultipartUploads, "
            "s3:ListMultipartUploadParts and s3:AbortMultipartUpload, or give the bucket a lifecycle rule."
        )


def clear_temporary_folders(sweep: Sweep) -> None:
    for path in abandoned_folders():
        folder = DiskPlace(str(path))
        sweep.delete_scratch(
            folder, [each for each in folder.walk() if each.name != "lock"], "temporary folders"
        )
