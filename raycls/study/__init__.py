"""The taste study: do friends share taste? Nothing here needs torch or Ray."""
