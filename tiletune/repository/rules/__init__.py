"""Who wins, and what a lookup answers. The rules hold no state, and know no store."""
