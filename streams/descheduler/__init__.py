"""Plans moves that free room or mend a placement. It only proposes; the engine rechecks each plan."""
