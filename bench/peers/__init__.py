"""One program per peer, each run as `python -m peers.NAME` in that peer's virtual environment."""
