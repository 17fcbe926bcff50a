"""What every part needs: errors, progress, sizes, safe writing and parallel jobs."""
