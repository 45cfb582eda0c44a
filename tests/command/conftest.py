"""Installs the command, and moves the prefix to a folder with a space in its name."""

import os
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    install = [
        os.environ["CMAKE"],
        "--install",
        os.environ["LOVELY_BUILD"],
        "--prefix",
        folder / "a",
    ]
    subprocess.run(install, check=True, capture_output=True)
    (folder / "a").rename(folder / "my prefix")
    yield folder / "my prefix/bin/lovely"
    shutil.rmtree(folder)


@pytest.fixture
def lovely(command, tmp_path):
    """Gives the exit status, the output and the errors."""

    def run(*words, text="", **variables):
        done = subprocess.run(
            [command, *words],
            cwd=tmp_path,
            input=text,
            capture_output=True,
            text=True,
            env=os.environ | variables,
            timeout=120,
        )
        return done.returncode, done.stdout, done.stderr

    return run
