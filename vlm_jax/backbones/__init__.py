"""Pretrained towers: configs and name tables over the shared layers."""
