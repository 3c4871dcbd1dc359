"""Learning a question from a transition. `update.py` is the way in.

A *question* asks what some rewards add up to, under a discount and a target policy. It has weights and traces of its
own. Where transitions come from, and what else happens at a step, is for `loops` and `training` to say.
"""
