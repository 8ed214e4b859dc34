"""An experiment's settings, as typed records. This package does not import torch."""
