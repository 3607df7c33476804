"""Detection that never ends: the sensor, the running detector and the site stage."""
