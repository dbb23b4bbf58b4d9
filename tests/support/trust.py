"""One authority for every stand-in, which this process and its children trust."""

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
"""For commands that install packages, and so need the machine's own authorities."""
os.environ.update(SSL_CERT_FILE=str(AUTHORITY.cert), no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
