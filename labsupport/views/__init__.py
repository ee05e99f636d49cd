"""The pictures and widgets of single lessons."""
