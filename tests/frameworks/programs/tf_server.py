"""Serves the binary ServerDef on standard input."""

import sys

import tensorflow as tf

tf.distribute.Server(tf.train.ServerDef.FromString(sys.stdin.buffer.read())).join()
