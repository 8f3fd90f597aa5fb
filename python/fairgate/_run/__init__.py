"""`python -m fairgate run`: the same command as Node's, for a machine that has no Node."""
