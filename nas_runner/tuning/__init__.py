"""The supervisor: ask and tell, budgets, resume and remedies. Never imports Keras."""
