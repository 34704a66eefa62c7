"""Online learning: the learners, the loop that plays them, adversaries and regret."""
