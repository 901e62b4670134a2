"""What the operators of one step say: the first NaN, lost precision, a cut gradient, or a result that differs."""
