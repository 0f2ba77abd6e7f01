"""CLSRec, social ridge and their blend."""
