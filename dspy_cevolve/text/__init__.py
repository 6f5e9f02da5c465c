"""What can be learned from texts without a language model."""

from .classifier import Classifier

__all__ = ["Classifier"]
