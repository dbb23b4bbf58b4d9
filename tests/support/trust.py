"""This module creates the certificate authority that signs the certificate of every stand-in.

Importing it makes this process and its children trust that authority and no other, and makes them
bypass any proxy for 127.0.0.1. It must be imported before aiohttp, which reads the trusted
certificates when it is imported.
"""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

from scaler.demo.certificates import CertificateAuthority

_FOLDER = Path(tempfile.mkdtemp(prefix="scaler-trust-"))
atexit.register(shutil.rmtree, _FOLDER)
AUTHORITY = CertificateAuthority(_FOLDER)

MACHINE_ENVIRONMENT = dict(os.environ)
"""The environment before the change below. Commands that install packages need it, because they
must trust the machine's own certificate authorities."""

os.environ.update(SSL_CERT_FILE=str(AUTHORITY.cert), no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
