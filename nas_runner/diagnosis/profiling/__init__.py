"""Run a trial again, outside its study, to see where its time goes."""
