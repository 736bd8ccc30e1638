"""TensorFlow's device names, XLA devices and protocol buffers, without TensorFlow."""
