"""What a study is to do: its checked settings, its space's file, and where its inputs came from."""
