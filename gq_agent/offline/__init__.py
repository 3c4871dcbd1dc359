"""Learning from logged data, by a fit or by passes of the rule; and, apart from that, judging a policy by it."""
