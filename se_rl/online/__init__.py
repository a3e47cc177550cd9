"""Online learning: a table of weights as the model, so that the student copies the teacher after every round."""
