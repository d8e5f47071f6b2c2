"""Every job, timed beside PyTorch. `__main__` lists the rows."""
