"""Runs a command with LibTorch's address set to a local server that never answers."""

import os
import socket
import subprocess
import sys

with socket.create_server(("127.0.0.1", 0)) as server:
    address = f"http://127.0.0.1:{server.getsockname()[1]}/libtorch.zip"
    environment = {**os.environ, "LOVELY_LIBTORCH_URL": address, "no_proxy": "127.0.0.1"}
    sys.exit(subprocess.run(sys.argv[1:], env=environment, timeout=120).returncode)
