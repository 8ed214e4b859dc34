"""The jobs that combine several stages: training, distillation, tuning and evaluation."""
