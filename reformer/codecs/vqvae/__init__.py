"""The paper's VQ-VAE. It is trained by gradient descent on all classes at once, so it has no blind `fit`."""

from reformer.codecs.vqvae.codec import LAYOUT

__all__ = ["LAYOUT"]
