"""The default solver. docs/model.md gives its equations."""
