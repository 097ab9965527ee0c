"""The default solver. docs/model.md gives its equations, and says where each one is."""
