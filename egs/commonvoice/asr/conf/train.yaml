# The model comes from --pretrained, and brings its own defaults, such as a learning rate that suits its size.
max_epoch: 8
