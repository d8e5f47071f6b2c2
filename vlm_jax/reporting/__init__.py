"""Progress, TensorBoard and the HTML report."""
