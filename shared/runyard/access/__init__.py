"""Who may see and do what: users, teams, sharing, tokens, and the audit trail."""
