"""Records `autograd.Function`s and `torch.library` operators. It is imported only after PyTorch has been."""
