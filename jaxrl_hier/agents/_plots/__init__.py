"""The agents' pictures. An agent imports these when it draws, since Matplotlib is slow to load."""
