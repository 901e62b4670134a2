"""Plans, runs and concludes a sweep. The other workflows run their cells through it."""
