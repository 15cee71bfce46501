"""Write a study's answer to a file, and describe that file."""
