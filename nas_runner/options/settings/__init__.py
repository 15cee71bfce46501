"""What a study is to do: its settings, and where its space and data came from."""
