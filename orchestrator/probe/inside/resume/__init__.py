"""Kills a run after a checkpoint, and follows the process that goes on from one."""
