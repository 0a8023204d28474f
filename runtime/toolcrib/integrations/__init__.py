"""One module for each agent framework. Each needs its extra, and none is loaded until it is imported."""
