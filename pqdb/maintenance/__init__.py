"""Work on a whole database or collection: upkeep, checks and copies."""
