"""Ulna beside its peers: `python -m bench --help`."""
