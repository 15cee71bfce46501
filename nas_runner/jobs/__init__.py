"""Write jobs, share the machine out among them, and watch them: for a search, and for all that runs outside one."""
