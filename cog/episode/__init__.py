"""One episode: what is asked, what may be done, what follows, and what it is worth."""
