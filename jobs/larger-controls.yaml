# Is it the friends that help on the four larger data sets?
datasets: [douban-book, yelp, epinions, dianping]
models: [{name: social-rerank, friends: none}, {name: social-rerank, friends: rewired}]
seeds: [0]
