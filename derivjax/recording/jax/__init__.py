"""Records `custom_vjp` and `custom_jvp` functions. It is imported only after JAX has been."""
