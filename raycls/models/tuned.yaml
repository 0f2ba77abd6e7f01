# What the `tuned` recipe changes on each named data set. All of it was chosen on validation.
ciao: &ciao
  social-ridge: {ridge: 10, user_power: 0.3, item_power: 0, popularity_power: 0, friend_weight: 0.3, keep_self: false, min_audience: 3}
ciao-published: *ciao
demo: # so small that the models peak within 20 epochs
  bpr: &short {max_epochs: 20, validate_every: 2}
  diffnet: *short
  lightgcn: *short
  sociallgn: *short
  clsrec: *short
  clsrec-ridge: *short
