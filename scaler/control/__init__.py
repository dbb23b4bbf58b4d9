"""Connects KEDA's calls, Azure and the cluster with the pure decisions in `scaler.plan`.

This package gathers the inputs of a plan, runs the plan, and acts on the result. It decides no number
itself. Start at `answer.py`, which has the whole path of one call.
"""
