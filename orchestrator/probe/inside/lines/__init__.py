"""In a replay, records what each expression of the workdir computes, and from what."""
