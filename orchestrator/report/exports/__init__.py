"""Results for other programs: Markdown, CSV, JUnit, JSON and chat."""
