"""Parts from later work that can stand in for the paper's output layer or decoder."""
