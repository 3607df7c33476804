"""Packets to flows: readers, decoder, flow table and schema."""
