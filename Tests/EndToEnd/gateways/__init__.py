"""Tests of the gateway and the cache."""
