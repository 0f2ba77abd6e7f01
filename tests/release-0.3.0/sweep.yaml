datasets: [{interactions: pairs.csv, friends: links.csv}]
models: [{name: social-ridge, search: {ridge: {log: [1, 30]}}}]
search_trials: 3
