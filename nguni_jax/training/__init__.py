"""One trainer for every objective: the compiled step, the loop around it and the run folder."""
