"""Write the `.env` that docker-compose.yml reads, with new secrets. `make .env` calls this."""

import base64
import os
import secrets
import sys

values = {
    "PACKLINE_UID": os.getuid(),  # the containers write into this clone, as you
    "ADMIN_PASSWORD": secrets.token_hex(8),
    "POSTGRES_PASSWORD": secrets.token_hex(16),
    "JWT_SECRET": secrets.token_hex(32),
    "API_SECRET_KEY": secrets.token_hex(32),
    "FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
}
os.umask(0o077)
with open(sys.argv[1], "x") as file:
    file.writelines(f"{name}={value}\n" for name, value in values.items())
print(f"Wrote {sys.argv[1]}. The login is admin, with the ADMIN_PASSWORD in that file.")
