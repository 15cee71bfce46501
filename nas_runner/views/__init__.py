"""What people look at: the terminal, the dashboard and the report."""
