"""What a run shows, as data that text and page both say."""
