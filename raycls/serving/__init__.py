"""From a data set to a saved model, and from that to lists under the user's own ids."""
