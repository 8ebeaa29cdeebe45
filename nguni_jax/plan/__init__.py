"""Works out what a run would do and cost, on this machine or another."""
