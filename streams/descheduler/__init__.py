"""Plans moves that free room or improve a placement. It only proposes them; the engine rechecks each plan."""
