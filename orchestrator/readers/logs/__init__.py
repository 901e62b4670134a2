"""The logs that trainers write, one run or many in each file."""
