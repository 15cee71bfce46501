"""The fault lab: real searches with planted faults, and what the diagnosis makes of them."""
