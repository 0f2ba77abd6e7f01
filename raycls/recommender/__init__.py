"""A fitted model as it is served: profiles, the one ranking path, reasons and the saved form."""
