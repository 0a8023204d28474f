"""What rules know beyond the call itself: lookups, memory, budgets and the answers of OPA."""
