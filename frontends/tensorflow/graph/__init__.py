"""Links a graph's nodes, and rewrites patterns of them before lowering."""
