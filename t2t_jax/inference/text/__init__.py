"""What happens to text before the model sees it, and after search has found its tokens."""
