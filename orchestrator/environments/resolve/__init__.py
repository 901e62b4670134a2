"""From what a matrix asks for to exact versions."""
