"""Troupe's Python side. Actors carry this source with them, so it need not be installed."""
