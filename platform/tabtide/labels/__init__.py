"""Labels that arrive late: the row that each belongs to, and what was predicted for that row."""
