"""Tests of batches and compression."""
