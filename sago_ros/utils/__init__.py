"""Utilities that do not depend on scenes or cameras."""
